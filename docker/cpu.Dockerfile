# From the repository's root: docker build -f docker/cpu.Dockerfile -t gramserve .

FROM python:3.11-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends build-essential
WORKDIR /src
# llama.cpp has a layer of its own, which a change to the source leaves in the cache.
COPY constraints.txt ./
COPY docker/build-llama.sh docker/
RUN sh docker/build-llama.sh /llama
COPY pyproject.toml README.md LICENSE ./
COPY grammars grammars
COPY server server
COPY docker/install.sh docker/
ARG EXTRAS=""
RUN sh docker/install.sh /llama /opt/gramserve "$EXTRAS"

FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends curl libgomp1 \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home gramserve && install -d -o gramserve -g gramserve /data
COPY --from=build /opt/gramserve /opt/gramserve

# Numba compiles for the processor that it runs on, so its cache cannot be part of the image.
ENV PATH=/opt/gramserve/bin:$PATH \
    HF_HOME=/data/huggingface \
    NUMBA_CACHE_DIR=/data/numba \
    GRAMSERVE_HOST=0.0.0.0 \
    GRAMSERVE_PORT=8000
USER 10001
VOLUME /data
EXPOSE 8000
# The first start downloads the model.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m \
    CMD curl --fail --silent --noproxy '*' "http://127.0.0.1:$GRAMSERVE_PORT/health"
ENTRYPOINT ["gramserve"]
CMD ["serve"]
