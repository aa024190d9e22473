<?xml version="1.0" encoding="UTF-8"?>
<!-- Solr reads this one if its home has none. -->
<solr>
  <str name="allowPaths">${solr.allowPaths:}</str>
  <solrcloud>
    <str name="host">${host:}</str>
    <int name="hostPort">${solr.port.advertise:0}</int>
    <str name="hostContext">solr</str>
    <int name="zkClientTimeout">${zkClientTimeout:30000}</int>
  </solrcloud>
</solr>
