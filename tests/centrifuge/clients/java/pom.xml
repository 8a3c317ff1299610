<!-- Only fetches the SDK and what it needs. scripts/check-centrifuge compiles Subscriber.java. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>segue</groupId>
  <artifactId>centrifuge-subscriber</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>io.github.centrifugal</groupId>
      <artifactId>centrifuge-java</artifactId>
      <version>0.4.1</version>
    </dependency>
  </dependencies>
</project>
