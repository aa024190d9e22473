import java.util.EnumSet;
import javax.servlet.DispatcherType;
import org.apache.solr.servlet.CoreContainerProvider;
import org.apache.solr.servlet.SolrDispatchFilter;
import org.apache.solr.util.configuration.SSLConfigurationsFactory;
import org.eclipse.jetty.alpn.server.ALPNServerConnectionFactory;
import org.eclipse.jetty.http2.HTTP2Cipher;
import org.eclipse.jetty.http2.server.HTTP2CServerConnectionFactory;
import org.eclipse.jetty.http2.server.HTTP2ServerConnectionFactory;
import org.eclipse.jetty.rewrite.handler.RewriteHandler;
import org.eclipse.jetty.rewrite.handler.RewritePatternRule;
import org.eclipse.jetty.server.HttpConfiguration;
import org.eclipse.jetty.server.HttpConnectionFactory;
import org.eclipse.jetty.server.SecureRequestCustomizer;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;
import org.eclipse.jetty.server.SslConnectionFactory;
import org.eclipse.jetty.server.handler.StatisticsHandler;
import org.eclipse.jetty.servlet.DefaultServlet;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.util.resource.EmptyResource;
import org.eclipse.jetty.util.ssl.KeyStoreScanner;
import org.eclipse.jetty.util.ssl.SslContextFactory;
import org.eclipse.jetty.util.thread.QueuedThreadPool;

/** Serves Solr from its Maven Central jars, which come without the distribution's Jetty setup. */
public final class Solr {
  public static void main(String[] args) throws Exception {
    // Nodes call each other while serving a request, so a small pool can deadlock.
    var server = new Server(new QueuedThreadPool(10_000, 10));
    var connector = connector(server);
    connector.setHost(System.getProperty("solr.jetty.host", "127.0.0.1"));
    connector.setPort(Integer.getInteger("jetty.port"));
    connector.setIdleTimeout(120_000);
    server.addConnector(connector);

    var solr = new ServletContextHandler();
    solr.setContextPath("/solr");
    solr.addEventListener(new CoreContainerProvider());
    var filter = solr.addFilter(SolrDispatchFilter.class, "/*", EnumSet.of(DispatcherType.REQUEST));
    // With this, a core that is gone answers 404, on which the other nodes try another replica.
    solr.addServlet(DefaultServlet.class, "/");
    solr.setBaseResource(EmptyResource.INSTANCE);

    var v2 = new RewriteHandler();
    v2.setRewritePathInfo(false);
    v2.addRule(new RewritePatternRule("/api/*", "/solr/____v2"));
    v2.setHandler(solr);

    if (Boolean.getBoolean("solr.jetty.graceful")) {
      // Jetty waits only for the requests that this handler counts.
      var inFlight = new StatisticsHandler();
      inFlight.setHandler(v2);
      server.setHandler(inFlight);
      server.setStopTimeout(15_000);
    } else {
      server.setHandler(v2);
    }

    server.setStopAtShutdown(true);
    try {
      server.start();
      if (Boolean.getBoolean("rehearsal")) {
        var cores = ((SolrDispatchFilter) filter.getFilter()).getCores();
        System.exit(cores.getCoreInitFailures().size());
      }
    } catch (Exception e) {
      // Threads that already started would keep a server that serves nothing alive.
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
    server.join();
  }

  /** Speaks HTTP/2 as well as HTTP/1.1, because the nodes use it among themselves. */
  private static ServerConnector connector(Server server) {
    var config = new HttpConfiguration();
    config.setSendServerVersion(false);
    var http1 = new HttpConnectionFactory(config);
    var keyStore = System.getProperty("solr.jetty.keystore");
    if (keyStore == null) {
      return new ServerConnector(server, http1, new HTTP2CServerConnectionFactory(config));
    }

    // Hands the stores' passwords from the environment to the clients that call other nodes.
    SSLConfigurationsFactory.current().init();
    var checkSni = System.getProperty("solr.jetty.ssl.sniHostCheck", "true");
    config.addCustomizer(new SecureRequestCustomizer(Boolean.parseBoolean(checkSni)));
    var tls = new SslContextFactory.Server();
    tls.setKeyStorePath(keyStore);
    tls.setKeyStoreType(System.getProperty("solr.jetty.keystore.type", "PKCS12"));
    tls.setKeyStorePassword(System.getenv("SOLR_SSL_KEY_STORE_PASSWORD"));
    tls.setCipherComparator(HTTP2Cipher.COMPARATOR);
    var reloader = new KeyStoreScanner(tls);
    reloader.setScanInterval(Integer.getInteger("solr.jetty.sslContext.reload.scanInterval", 30));
    server.addBean(reloader);
    var alpn = new ALPNServerConnectionFactory("h2", "http/1.1");
    alpn.setDefaultProtocol(http1.getProtocol());
    return new ServerConnector(
        server,
        new SslConnectionFactory(tls, alpn.getProtocol()),
        alpn,
        new HTTP2ServerConnectionFactory(config),
        http1);
  }
}
