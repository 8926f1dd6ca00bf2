# Prints the HTTP status with which a registry answers for one image. In: MANIFEST, a URL without
# its scheme.
ask() {
    curl --silent --head --location --max-time 5 --output /dev/null --write-out '%{http_code}' \
        --header 'Accept: application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json' \
        --header 'Accept: application/vnd.docker.distribution.manifest.list.v2+json' \
        --header 'Accept: application/vnd.docker.distribution.manifest.v2+json' "$1://$MANIFEST"
}
# curl's status 35 means that the port is open but does not speak TLS.
status=$(ask https) || { [ $? = 35 ] && status=$(ask http); } || true
printf '%s' "$status"
