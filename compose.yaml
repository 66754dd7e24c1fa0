# One gateway at http://127.0.0.1:8300. CONFIG_DIR names the folder of your wicket.yaml and wicket.lock.
name: wicket

services:
  wicket:
    build:
      context: .
      additional_contexts:
        config: ${CONFIG_DIR:-./config/container}
    environment:
      ADMIN_KEY:
      WICKET_ALLOWED_HOSTS: wicket
    ports: ["127.0.0.1:8300:8300"]
    volumes:
      # The folder, because a mounted file would not follow an editor that replaces it.
      - type: bind
        source: ${CONFIG_DIR:-./config/container}
        target: /etc/wicket
        read_only: true
      - state:/var/lib/wicket
    # Docker's default is noexec, and `npx` and `uvx` run programs from the home folder, which is here.
    tmpfs: ["/tmp:mode=1777,exec"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Longer than `limits.drain`.
    stop_grace_period: 45s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8300/readyz')"]
      interval: 10s
      timeout: 5s
      start_period: 30s

volumes:
  state:
