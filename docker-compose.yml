# docker compose up --build --scale worker=3
# FEEDLINE_DATA=/path/to/class/folders serves those instead of the sample images.
# FEEDLINE_SOURCE=s3://bucket/photos FEEDLINE_EXTRAS=s3 serves a URL, with the AWS variables below.
name: feedline

x-service: &service
  build:
    context: .
    args:
      EXTRAS: ${FEEDLINE_EXTRAS:-}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Each is passed on only if it is set.
x-storage: &storage
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:

x-check: &check
  interval: 5s
  timeout: 15s
  retries: 3
  start_period: 10m

services:
  # Makes the keys and the sample images once. Each role's volume gets only its own secret.
  setup:
    <<: *service
    command:
      - sh
      - -ec
      - |
        feedline keys /srv/keys/loader
        for role in worker client; do
          if [ -e /srv/keys/loader/$$role.key ]; then mv /srv/keys/loader/$$role.key /srv/keys/$$role/; fi
        done
        [ -e /srv/data/red ] || feedline demo --save /srv/data
    volumes:
      - loader-keys:/srv/keys/loader
      - worker-keys:/srv/keys/worker
      - client-keys:/srv/keys/client
      - sample-data:/srv/data

  loader:
    <<: *service
    command: [feedline, serve, "images=${FEEDLINE_SOURCE:-/srv/data}", --bind, "tcp://0.0.0.0:5710", --workers, "0", --metrics, "0.0.0.0:9710"]
    environment:
      <<: *storage
      FEEDLINE_KEY: /srv/keys/loader
    volumes:
      - loader-keys:/srv/keys/loader:ro
      - ${FEEDLINE_DATA:-sample-data}:/srv/data:ro
    ports:
      - 127.0.0.1:9710:9710
    healthcheck:
      <<: *check
      test: [CMD, feedline, status, "tcp://127.0.0.1:5710"]
    depends_on:
      setup: {condition: service_completed_successfully}
    restart: unless-stopped

  worker:
    <<: *service
    # Containers on one machine each see all of it, so each is told its share.
    command: [feedline, worker, "tcp://loader:5710", --workers, "${FEEDLINE_WORKERS:-2}", --threads, "1", --cache, "${FEEDLINE_CACHE:-1GB}"]
    environment:
      <<: *storage
      FEEDLINE_KEY: /srv/keys/worker
    volumes:
      - worker-keys:/srv/keys/worker:ro
      - ${FEEDLINE_DATA:-sample-data}:/srv/data:ro
    healthcheck:
      <<: *check
      test: [CMD, feedline, status, "tcp://loader:5710", --here]
    depends_on:
      loader: {condition: service_healthy}
    restart: unless-stopped

  trainer:
    <<: *service
    command: [python, examples/from_a_daemon.py, "tcp://loader:5710"]
    environment:
      FEEDLINE_KEY: /srv/keys/client
    volumes:
      - client-keys:/srv/keys/client:ro
    depends_on:
      worker: {condition: service_healthy}

volumes:
  loader-keys:
  worker-keys:
  client-keys:
  sample-data:
