# From the repository's root: docker build -f deploy/Dockerfile -t exitvane .
# A release passes BINARY=prebuilt, with its own caddy in the context.
ARG BINARY=source

FROM golang:1.26 AS source
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -ldflags='-s -w' -o /out/caddy ./cmd/caddy && mkdir /out/data

FROM scratch AS prebuilt
COPY caddy /out/caddy
WORKDIR /out/data

FROM ${BINARY} AS build

# This base brings root certificates, /tmp and the user 65532, and no shell.
FROM gcr.io/distroless/static-debian13:nonroot
COPY --from=build /out/caddy /usr/local/bin/caddy
# A new volume takes its owner from the directory that it covers.
COPY --from=build --chown=65532:65532 /out/data /data
COPY deploy/Caddyfile /etc/exitvane/Caddyfile
ENV XDG_DATA_HOME=/data XDG_CONFIG_HOME=/data/config
VOLUME /data
EXPOSE 8080
HEALTHCHECK CMD ["caddy", "exitvane", "status"]
ENTRYPOINT ["caddy"]
CMD ["run", "--config", "/etc/exitvane/Caddyfile"]
