#!/bin/sh
# Stands in for ZooKeeper's bin/zkServer.sh, which is not on Maven Central.
set -euf
prefix=$(cd "$(dirname "$0")/.." && pwd)
java=$prefix/bin/java

case "${1:-}" in
  version)
    exec "$java" -cp "$prefix/lib/*" org.apache.zookeeper.version.VersionInfoMain
    ;;
  start-foreground)
    # Several of these share a machine, where a quick start counts for more than top speed.
    # The admin server needs Jetty, which is not installed.
    # shellcheck disable=SC2086 # The flags are lists of words, as in the stock script.
    exec "$java" "-Xmx${ZK_SERVER_HEAP:-1000}m" -XX:+ExitOnOutOfMemoryError \
      -XX:TieredStopAtLevel=1 -XX:+UseSerialGC \
      -Dzookeeper.admin.enableServer=false \
      -Dorg.slf4j.simpleLogger.logFile=System.out \
      -Dorg.slf4j.simpleLogger.showDateTime=true \
      "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss.SSS" \
      ${SERVER_JVMFLAGS:-} ${JVMFLAGS:-} -cp "$prefix/lib/*" \
      org.apache.zookeeper.server.quorum.QuorumPeerMain "${2:?the configuration file}"
    ;;
  *)
    echo "usage: zkServer.sh start-foreground FILE | zkServer.sh version" >&2
    exit 1
    ;;
esac
