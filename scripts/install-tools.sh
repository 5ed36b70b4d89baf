#!/bin/sh
# Installs what the integration tests need into .tools. It skips whatever is already there.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools"

have() { command -v "$1" >/dev/null 2>&1; }

fail() {
	echo "install-tools: $1" >&2
	exit 1
}

# install_from_conda PROGRAM PACKAGE VERSION
install_from_conda() {
	if have "$1" || [ -x "$tools/$2/bin/$1" ]; then return; fi
	have micromamba || fail "$2 is missing: put $1 on PATH, or install micromamba and run this again"
	# micromamba refuses the folder that an interrupted run leaves.
	rm -rf "${tools:?}/$2"
	micromamba create -y -q -p "$tools/$2" -c conda-forge "$2=$3"
}

install_kcat() {
	if have kcat; then return; fi
	if [ "$(id -u)" != 0 ] || ! have apt-get; then
		fail "kcat is missing: install it, for example with 'sudo apt-get install kcat' or 'brew install kcat'"
	fi
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends kcat
}

install_java_client() {
	pom=integration/java/pom.xml
	have javac || fail "javac is missing: install a JDK, version 17 or newer"
	# The pom is copied last, so it marks a complete set of jars for these versions.
	if cmp -s "$pom" "$tools/java/pom.xml"; then return; fi
	have mvn || fail "mvn is missing: install Maven and run this again"
	rm -rf "$tools/java"
	mvn -B -q -f "$pom" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$tools/java"
	cp "$pom" "$tools/java/pom.xml"
}

# install_azurite VERSION
install_azurite() {
	# Written last, so it marks a complete install.
	done_file=$tools/azurite/installed-$1
	if [ -e "$done_file" ]; then return; fi
	have npm || fail "npm is missing: install Node.js, version 20 or newer, and run this again"
	rm -rf "${tools:?}/azurite"
	mkdir "$tools/azurite"
	npm install --prefix "$tools/azurite" --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error "azurite@$1"
	touch "$done_file"
}

install_from_conda weed seaweedfs 4.18
install_from_conda docker-compose docker-compose 5.5.1
install_azurite 3.37.0
install_kcat
install_java_client
