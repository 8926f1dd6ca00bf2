# One gRPC call to the container runtime. The reply goes to standard output, and its headers, which
# hold the status, to standard error. In: SOCKET, METHOD, REQUEST (base64), SECONDS_ALLOWED.
{
    printf '%s' "$REQUEST" | base64 -d | curl --silent --show-error --noproxy '*' \
        --max-time "$SECONDS_ALLOWED" --http2-prior-knowledge --unix-socket "$SOCKET" \
        --header 'content-type: application/grpc' --header 'te: trailers' --data-binary @- \
        --dump-header /dev/fd/3 "http://localhost/runtime.v1.ImageService/$METHOD" \
        3>&1 >&4 | cat >&2
} 4>&1
