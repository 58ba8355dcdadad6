# From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg VERSION="$(git describe --tags --always)" -t helmflow .
FROM --platform=$BUILDPLATFORM golang:1.26.8 AS build
WORKDIR /src
COPY . .
ARG TARGETOS TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -tags timetzdata \
    -ldflags "-s -w -X github.com/helmflow/helmflow/internal/cli.version=$VERSION" -o /helmflow ./cmd/helmflow

# Alpine brings the public certificate authorities, and the shell that CI jobs need.
FROM alpine:3.22
COPY --from=build /helmflow /usr/local/bin/helmflow
COPY LICENSE /usr/share/licenses/helmflow/LICENSE
ENV HOME=/tmp
USER 65532:65532
ENTRYPOINT ["helmflow"]
