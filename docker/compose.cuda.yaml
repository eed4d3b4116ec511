# docker compose -f docker/compose.yaml -f docker/compose.cuda.yaml up
services:
  gramserve:
    image: gramserve:cuda
    build:
      dockerfile: docker/cuda.Dockerfile
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
