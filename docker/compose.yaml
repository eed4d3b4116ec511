# docker compose -f docker/compose.yaml up
name: gramserve

services:
  gramserve:
    image: gramserve
    build:
      context: ..
      dockerfile: docker/cpu.Dockerfile
    ports:
      - 127.0.0.1:8000:8000
    environment: # each comes from your shell, if it is set there
      - GRAMSERVE_MODEL
      - GRAMSERVE_API_KEY
      - GRAMSERVE_CONTEXT
      - GRAMSERVE_PARALLEL
      - GRAMSERVE_THREADS
      - HF_TOKEN
    volumes:
      - models:/data
    healthcheck:
      test: curl --fail --silent --noproxy '*' "http://127.0.0.1:$$GRAMSERVE_PORT/health"
      interval: 10s
      timeout: 5s
      start_period: 30m # the first start downloads the model
    init: true # as process 1, the server would ignore SIGTERM until the model has loaded
    stop_grace_period: 35s # above the server's 30 s drain
    restart: unless-stopped
    cap_drop: [ALL]

volumes:
  models:
