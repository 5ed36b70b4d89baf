FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -tags disable_grpc_modules -trimpath -ldflags='-s -w' -o /out/shadowlog ./cmd/shadowlog && mkdir /out/data

FROM scratch
# For buckets behind HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/shadowlog /shadowlog
# A new volume takes its owner from this folder.
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
# Variables, so that they still apply when a command replaces CMD.
ENV SHADOWLOG_DATA_DIR=/data SHADOWLOG_LISTEN=0.0.0.0:9092 SHADOWLOG_HTTP_LISTEN=0.0.0.0:9644
VOLUME /data
EXPOSE 9092 9093 9644
ENTRYPOINT ["/shadowlog"]
CMD ["start"]
