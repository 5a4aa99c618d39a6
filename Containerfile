# An image that has linkd, the libraries that it links and the certificate authorities, and no more.
# docs/fleet.md says how to build and deploy it.

FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/lib/packages.sh scripts/lib/
RUN bash -c '. scripts/lib/packages.sh && need_packages "${BUILD_PACKAGES[@]}" ca-certificates'
COPY . .
RUN make -j"$(nproc)" SYSTEMD=no build/linkd
RUN install -D --strip build/linkd /image/usr/bin/linkd \
    && install -d -m 1777 /image/tmp /image/var/tmp \
    && cp --parents --dereference --target-directory /image \
        $(ldd build/linkd | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /image/. /
USER 65532:65532
EXPOSE 8000 9000
ENTRYPOINT ["/usr/bin/linkd"]
CMD ["-c", "/etc/linkd/linkd.conf"]
