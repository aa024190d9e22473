#!/bin/sh
# Runs once in a new install, with the JDK on the PATH.
set -eu
javac -proc:none -cp 'lib/*' -d build/classes build/Solr.java
jar --create --file lib/launcher.jar -C build/classes .

# A start with one core shows that it works, and which classes to archive for quicker starts.
mkdir -p build/home/core
cp -R share/solr/_default build/home/core/conf
touch build/home/core/core.properties
SOLR_HOME=build/home SOLR_PORT=0 SOLR_OPTS=-XX:ArchiveClassesAtExit=../solr.jsa \
  bin/solr start -f --force -Drehearsal=true
rm -r build
