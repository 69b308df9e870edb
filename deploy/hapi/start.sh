#!/usr/bin/env bash
# Starts a HAPI FHIR JPA R4 server at http://127.0.0.1:PORT/fhir, with its data in memory.
# Usage: start.sh [PORT]   (default 8080). Needs a JDK 17 or later and Maven.
# The first run downloads HAPI from Maven Central. JAVA_OPTS adds options for the JVM.
set -euo pipefail
cd "$(dirname "$0")"
port=${1:-8080}

if ! [[ $port =~ ^[0-9]+$ ]]; then
  echo "usage: $0 [PORT]" >&2
  exit 2
fi
for tool in java javac mvn; do
  if ! command -v "$tool" >/dev/null; then
    echo "$tool was not found. Install a JDK (17 or later) and Maven." >&2
    exit 1
  fi
done

# Each file is built under a private name and then moved, so two starts can run at once.
mkdir -p target
if ! [[ target/classpath -nt pom.xml ]]; then
  echo "Downloading HAPI FHIR. This happens once and takes a few minutes." >&2
  mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath \
    -Dmdep.includeScope=runtime -Dmdep.outputFile="target/classpath.$$"
  mv "target/classpath.$$" target/classpath
fi
classpath=$(<target/classpath)
if ! [[ target/HapiServer.class -nt HapiServer.java && target/HapiServer.class -nt pom.xml ]]; then
  javac -proc:none -cp "$classpath" -d "target/classes.$$" HapiServer.java
  mv "target/classes.$$/HapiServer.class" target/
  rmdir "target/classes.$$"
fi

# The quick compiler and the serial collector suit a short-lived server on few cores.
# shellcheck disable=SC2086
exec java -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC \
  -Xms1g -XX:MaxRAMPercentage=50 -Duser.timezone=UTC \
  -Dorg.slf4j.simpleLogger.defaultLogLevel=error -Dorg.jboss.logging.provider=slf4j \
  ${JAVA_OPTS:-} -cp "target:$classpath" HapiServer "$port"
