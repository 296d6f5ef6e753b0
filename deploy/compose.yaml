# Put proxies.txt beside this file, then: PROXY_PASSWORD=... docker compose up -d
name: exitvane

services:
  proxy:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      PROXY_PASSWORD: ${PROXY_PASSWORD:?set PROXY_PASSWORD, with which clients log in as crawler}
    ports:
      # Basic auth crosses the network in the clear, so only this host is served.
      - 127.0.0.1:8080:8080
    volumes:
      # The directory is mounted, not its files, so that a list replaced by rename is seen.
      - .:/etc/exitvane:ro
      - state:/data
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    ulimits:
      nofile: 65536
    # Longer than the Caddyfile's grace_period, so that the last save is not cut off.
    stop_grace_period: 45s
    restart: unless-stopped

volumes:
  state:
