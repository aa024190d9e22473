<?xml version="1.0" encoding="UTF-8"?>
<schema name="default-config" version="1.7">
  <uniqueKey>id</uniqueKey>
  <field name="id" type="string" required="true"/>
  <field name="_version_" type="plong" indexed="false" stored="false"/>
  <field name="_root_" type="string" stored="false" docValues="false"/>
  <field name="_text_" type="text_general" stored="false" multiValued="true"/>

  <dynamicField name="*_s" type="string"/>
  <dynamicField name="*_ss" type="string" multiValued="true"/>
  <dynamicField name="*_i" type="pint"/>
  <dynamicField name="*_l" type="plong"/>
  <dynamicField name="*_d" type="pdouble"/>
  <dynamicField name="*_b" type="boolean"/>
  <dynamicField name="*_dt" type="pdate"/>
  <dynamicField name="*_t" type="text_general"/>
  <!-- Takes any other field as text, where Solr's own configset would guess a type. -->
  <dynamicField name="*" type="text_general" multiValued="true"/>

  <fieldType name="string" class="solr.StrField" sortMissingLast="true"/>
  <fieldType name="boolean" class="solr.BoolField" sortMissingLast="true"/>
  <fieldType name="pint" class="solr.IntPointField"/>
  <fieldType name="plong" class="solr.LongPointField"/>
  <fieldType name="pdouble" class="solr.DoublePointField"/>
  <fieldType name="pdate" class="solr.DatePointField"/>
  <fieldType name="text_general" class="solr.TextField" positionIncrementGap="100">
    <analyzer>
      <tokenizer name="standard"/>
      <filter name="lowercase"/>
    </analyzer>
  </fieldType>
</schema>
