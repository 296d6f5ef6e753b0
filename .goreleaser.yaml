# `goreleaser release --snapshot --clean --skip=docker` builds everything but the image into dist/.
version: 2
project_name: exitvane

builds:
  - main: ./cmd/caddy
    binary: caddy
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    tags: [nobadger, nomysql, nopgx]
    ldflags:
      - -s -w
      - -X github.com/exitvane/exitvane/internal/version.release=v{{ .Version }}
      - -X github.com/exitvane/exitvane/internal/version.commit={{ .FullCommit }}
    mod_timestamp: "{{ .CommitTimestamp }}"
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [LICENSE, README.md, CHANGELOG.md, docs/*, deploy/Caddyfile, deploy/exitvane.service, deploy/alerts.yml]

checksum:
  name_template: checksums.txt

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    maintainer: The exitvane authors
    homepage: https://github.com/exitvane/exitvane
    description: Forward proxy that routes requests over a list of upstream proxies
    license: Apache-2.0
    section: net
    dependencies: [ca-certificates, passwd]
    # Outside PATH, so that the package can be installed beside Debian's caddy.
    bindir: /usr/lib/exitvane
    contents:
      - { src: deploy/debian/exitvane, dst: /usr/bin/exitvane, file_info: { mode: 0755 } }
      - { src: deploy/exitvane.service, dst: /usr/lib/systemd/system/exitvane.service }
      - { src: deploy/Caddyfile, dst: /etc/exitvane/Caddyfile, type: config|noreplace }
      - { src: LICENSE, dst: /usr/share/doc/exitvane/copyright }
    scripts:
      postinstall: deploy/debian/postinst
      preremove: deploy/debian/prerm
      postremove: deploy/debian/postrm

# IMAGE is the repository to push to.
dockers:
  - &image
    id: amd64
    goarch: amd64
    use: buildx
    dockerfile: deploy/Dockerfile
    extra_files: [deploy/Caddyfile]
    build_flag_templates: [--platform=linux/amd64, --build-arg=BINARY=prebuilt]
    image_templates: ['{{ envOrDefault "IMAGE" "exitvane" }}:{{ .Version }}-amd64']
  - <<: *image
    id: arm64
    goarch: arm64
    build_flag_templates: [--platform=linux/arm64, --build-arg=BINARY=prebuilt]
    image_templates: ['{{ envOrDefault "IMAGE" "exitvane" }}:{{ .Version }}-arm64']

docker_manifests:
  - name_template: '{{ envOrDefault "IMAGE" "exitvane" }}:{{ .Version }}'
    image_templates:
      - '{{ envOrDefault "IMAGE" "exitvane" }}:{{ .Version }}-amd64'
      - '{{ envOrDefault "IMAGE" "exitvane" }}:{{ .Version }}-arm64'

changelog:
  disable: true

release:
  github: { owner: exitvane, name: exitvane }
  draft: true
  footer: See CHANGELOG.md for the upgrade steps.
