FROM python:3.12-slim AS build
# Such as s3. See setup.cfg.
ARG EXTRAS
COPY . /source
RUN python -m venv /opt/feedline && /opt/feedline/bin/pip install --no-cache-dir "/source[metrics${EXTRAS:+,$EXTRAS}]"

FROM python:3.12-slim
COPY --from=build /opt/feedline /opt/feedline
COPY examples /srv/examples
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 feedline \
    && install -d -o feedline -m 700 /srv/keys /srv/keys/loader /srv/keys/worker /srv/keys/client \
    && install -d -o feedline /srv/data
ENV PATH=/opt/feedline/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /srv
CMD ["feedline", "--help"]
