# An image of linkd. docs/fleet.md says how to build and deploy it.

FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/lib/packages.sh scripts/lib/
RUN bash -c '. scripts/lib/packages.sh && need_packages "${BUILD_PACKAGES[@]}"'
COPY . .
RUN make -j"$(nproc)" SYSTEMD=no build/linkd && strip build/linkd
# The packages that hold the libraries which it was linked with.
RUN objdump -p build/linkd | awk '$1 == "NEEDED" { print "*/" $2 }' | xargs dpkg-query --search \
    | cut -d: -f1 | sort -u > build/packages

FROM debian:12-slim
COPY --from=build /src/build/packages /tmp/
RUN apt-get update \
    && xargs apt-get install --yes --no-install-recommends ca-certificates < /tmp/packages \
    && apt-get clean && rm -r /var/lib/apt/lists/* /tmp/packages
COPY --from=build /src/build/linkd /usr/bin/
USER 65532:65532
EXPOSE 8000 9000
ENTRYPOINT ["linkd"]
CMD ["-c", "/etc/linkd/linkd.conf"]
