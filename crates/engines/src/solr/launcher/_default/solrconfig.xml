<?xml version="1.0" encoding="UTF-8"?>
<!-- Solr's own _default configset is in none of its jars. This one has its commit defaults. -->
<config>
  <luceneMatchVersion>9.12</luceneMatchVersion>
  <updateHandler class="solr.DirectUpdateHandler2">
    <updateLog/>
    <autoCommit>
      <maxTime>${solr.autoCommit.maxTime:15000}</maxTime>
      <openSearcher>false</openSearcher>
    </autoCommit>
    <autoSoftCommit>
      <maxTime>${solr.autoSoftCommit.maxTime:3000}</maxTime>
    </autoSoftCommit>
  </updateHandler>
  <requestHandler name="/select" class="solr.SearchHandler">
    <lst name="defaults">
      <str name="df">_text_</str>
    </lst>
  </requestHandler>
</config>
