# From the repository's root: docker build -f docker/cuda.Dockerfile -t gramserve:cuda .

ARG CUDA_VERSION=12.8.1

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends build-essential python3-venv
WORKDIR /src
# llama.cpp has a layer of its own, which a change to the source leaves in the cache.
COPY constraints.txt ./
COPY docker/build-llama.sh docker/
# Such as "86;90". Empty is every architecture that llama.cpp lists for this toolkit.
ARG CUDA_ARCHITECTURES=""
RUN sh docker/build-llama.sh /llama -DGGML_CUDA=ON \
    ${CUDA_ARCHITECTURES:+-DCMAKE_CUDA_ARCHITECTURES=$CUDA_ARCHITECTURES}
COPY pyproject.toml README.md LICENSE ./
COPY grammars grammars
COPY server server
COPY docker/install.sh docker/
ARG EXTRAS=""
RUN sh docker/install.sh /llama /opt/gramserve "$EXTRAS"

FROM nvidia/cuda:${CUDA_VERSION}-runtime-ubuntu24.04
RUN apt-get update && DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends ca-certificates curl libgomp1 python3 \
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
