#!/bin/sh
# Installs what the integration tests need into .tools. It skips whatever is already there.
# As root it also installs missing system programs, with apt.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools"

have() { command -v "$1" >/dev/null 2>&1; }

fail() {
	echo "install-tools: $1" >&2
	exit 1
}

# install_from_apt WHAT PACKAGE...
install_from_apt() {
	what=$1
	shift
	if [ "$(id -u)" != 0 ] || ! have apt-get; then
		fail "$what is missing: install it, for example with 'sudo apt-get install $*', and run this again"
	fi
	[ -n "${apt_updated:-}" ] || apt-get update -qq
	apt_updated=yes
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# install_from_conda PROGRAM PACKAGE VERSION
install_from_conda() {
	if have "$1" || [ -x "$tools/$2/bin/$1" ]; then return; fi
	have micromamba || fail "$2 is missing: put $1 on PATH, or install micromamba and run this again"
	# micromamba refuses the folder that an interrupted run leaves.
	rm -rf "${tools:?}/$2"
	micromamba create -y -q -p "$tools/$2" -c conda-forge "$2=$3"
}

# conda_install takes a package even if PATH has its program.
conda_install() {
	have micromamba || fail "conda-forge's $pins is missing: install micromamba and run this again"
	# micromamba refuses a folder that exists.
	rmdir "$folder"
	micromamba create -y -q -p "$folder" -c conda-forge "$pins"
}

# once FOLDER PINS COMMAND... fills an empty folder, unless it was filled for these pins.
once() {
	folder=$tools/$1 pins=$2
	shift 2
	if [ "$(cat "$folder/installed" 2>/dev/null)" = "$pins" ]; then return; fi
	rm -rf "$folder"
	mkdir "$folder"
	"$@"
	# Written last, so it marks a complete install.
	echo "$pins" >"$folder/installed"
}

# install_jars FOLDER POM
install_jars() {
	# The pom is copied last, so it marks a complete set of jars for these versions.
	if cmp -s "$2" "$tools/$1/pom.xml"; then return; fi
	have mvn || install_from_apt Maven maven
	rm -rf "${tools:?}/$1"
	mvn -B -q -f "$2" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$tools/$1"
	cp "$2" "$tools/$1/pom.xml"
}

npm_install() {
	have npm || install_from_apt npm npm
	npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error "$pins"
}

pip_install() {
	python3 -c 'import ensurepip, venv' 2>/dev/null || install_from_apt "Python 3 with venv" python3 python3-venv
	python3 -m venv "$folder"
	# shellcheck disable=SC2086 # one word a package
	(set -f && "$folder/bin/pip" install -q --disable-pip-version-check --only-binary :all: $pins)
}

have cc || install_from_apt "A C compiler, for the race detector," gcc libc6-dev
have javac || install_from_apt "A JDK, version 17 or newer," default-jdk-headless
have node || install_from_apt Node.js nodejs
have kcat || install_from_apt kcat kcat
have chromium || have google-chrome || install_from_apt Chromium chromium fonts-dejavu-core

install_from_conda weed seaweedfs 4.18
install_from_conda docker-compose docker-compose 5.5.1
# Debian's kcat cannot get a token from an OIDC issuer.
once kafkacat kafkacat=1.7.1 conda_install
once azurite azurite@3.37.0 npm_install
once kafkajs kafkajs@2.2.4 npm_install
once playwright playwright-core@1.64.1 npm_install
once python "confluent-kafka[avro,json,protobuf]==2.16.1 kafka-python==3.0.12" pip_install
install_jars java integration/java/pom.xml
install_jars kafka integration/apache/pom.xml
install_jars connectors integration/connect/pom.xml
