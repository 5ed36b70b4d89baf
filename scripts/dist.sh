#!/bin/sh
# Builds a release into DIST: a tarball for each of PLATFORMS, a .deb for each of Linux's, and their checksums.
set -eu
cd "$(dirname "$0")/.."
umask 022
dist=${DIST:-dist}
platforms=${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}

fail() {
	echo "dist: $1" >&2
	exit 1
}

version=${VERSION:-$(git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null || git log -1 --date=format:%Y%m%d --format=0.0.0+%cd.%h 2>/dev/null || true)}
version=${version#v}
echo "$version" | grep -Eqx '[0-9][0-9A-Za-z.+~-]*' || fail "the version is '$version': give one such as VERSION=1.2.0"
case $platforms in *linux/*) command -v dpkg-deb >/dev/null || fail "dpkg-deb is missing: install dpkg, or leave Linux out of PLATFORMS" ;; esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$dist" "$work/out" "$work/completions"

# compile OS ARCH FILE
compile() {
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 "${GO:-go}" build -tags disable_grpc_modules -trimpath \
		-ldflags "-s -w -X shadowlog/internal/release.stamped=v$version" -o "$3" ./cmd/shadowlog
}

compile "$("${GO:-go}" env GOHOSTOS)" "$("${GO:-go}" env GOHOSTARCH)" "$work/native"
for shell in bash zsh fish; do "$work/native" completion $shell >"$work/completions/shadowlog.$shell"; done

# place MODE FILE PATH copies a file into the package.
place() {
	mkdir -p "$(dirname "$root/$3")"
	install -m "$1" "$2" "$root/$3"
}

# deb FOLDER ARCH
deb() {
	root=$work/deb-$2
	place 755 "$1/shadowlog" usr/bin/shadowlog
	place 644 deploy/debian/shadowlog.service usr/lib/systemd/system/shadowlog.service
	place 644 deploy/debian/shadowlog.yaml etc/shadowlog/shadowlog.yaml
	place 644 "$1/completions/shadowlog.bash" usr/share/bash-completion/completions/shadowlog
	place 644 "$1/completions/shadowlog.zsh" usr/share/zsh/vendor-completions/_shadowlog
	place 644 "$1/completions/shadowlog.fish" usr/share/fish/vendor_completions.d/shadowlog.fish
	place 644 README.md usr/share/doc/shadowlog/README.md
	cp -R "$1/docs" "$1/deploy" "$1/examples" "$root/usr/share/doc/shadowlog"
	place 755 deploy/debian/postinst DEBIAN/postinst
	place 755 deploy/debian/prerm DEBIAN/prerm
	echo /etc/shadowlog/shadowlog.yaml >"$root/DEBIAN/conffiles"
	cat >"$root/DEBIAN/control" <<-END
		Package: shadowlog
		Version: $(echo "$version" | sed 's/-rc/~rc/')
		Architecture: $2
		Maintainer: ${MAINTAINER:-The Shadowlog project}
		Section: net
		Priority: optional
		Depends: passwd
		Recommends: ca-certificates
		Installed-Size: $(du -sk "$root" | cut -f1)
		Description: Kafka-compatible streaming service that keeps its history in a bucket
	END
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$work/out/shadowlog_${version}_$2.deb" >/dev/null
}

for platform in $platforms; do
	os=${platform%/*} arch=${platform#*/}
	name=shadowlog-$version-$os-$arch
	mkdir "$work/$name"
	compile "$os" "$arch" "$work/$name/shadowlog"
	cp -R README.md docs deploy examples "$work/completions" "$work/$name"
	tar -C "$work" -czf "$work/out/$name.tar.gz" "$name"
	if [ "$os" = linux ]; then deb "$work/$name" "$arch"; fi
done

sum=sha256sum
command -v $sum >/dev/null || sum='shasum -a 256'
(cd "$work/out" && $sum shadowlog* >SHA256SUMS && cat SHA256SUMS)
mv "$work"/out/* "$dist"
