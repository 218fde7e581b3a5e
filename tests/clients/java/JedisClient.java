import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.FileInputStream;
import java.net.URI;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.JedisPubSub;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.SslOptions;

/** Runs Jedis against the store. */
public final class JedisClient {
  private JedisClient() {}

  static SslOptions trust() throws Exception {
    var trusted = KeyStore.getInstance("JKS");
    trusted.load(null, null);
    try (var file = new FileInputStream("ca.crt")) {
      var ca = CertificateFactory.getInstance("X.509").generateCertificate(file);
      trusted.setCertificateEntry("sealkv", ca);
    }
    var bytes = new ByteArrayOutputStream();
    trusted.store(bytes, new char[0]);
    var tls = SslOptions.builder().trustStoreType("JKS");
    tls.truststore(() -> new ByteArrayInputStream(bytes.toByteArray()), null);
    return tls.build();
  }

  static RedisClient connect() throws Exception {
    var url = URI.create(System.getenv("SEALKV_URL"));
    var config = DefaultJedisClientConfig.builder(url).sslOptions(trust());
    var builder = RedisClient.builder().hostAndPort(url.getHost(), url.getPort());
    return builder.clientConfig(config.timeoutMillis(30_000).build()).build();
  }

  public static void main(String[] arguments) throws Exception {
    try (var client = connect()) {
      expect(client.set("greeting", "hello"), "OK");
      expect(client.get("greeting"), "hello");
      try (var transaction = client.multi()) {
        transaction.hset("user", Map.of("name", "ann"));
        transaction.hgetAll("user");
        expect(transaction.exec(), List.of(1L, Map.of("name", "ann")));
      }
      var script = "return redis.call('RPUSH', KEYS[1], ARGV[1])";
      expect(client.eval(script, List.of("queue"), List.of("job")), 1L);
      expect(client.blpop(60, "queue"), List.of("queue", "job"));
      expect(hearOwnMessage(client), List.of("rain"));
    }
  }

  private static List<String> hearOwnMessage(RedisClient client) {
    var heard = new ArrayList<String>();
    var subscriber =
        new JedisPubSub() {
          @Override
          public void onSubscribe(String channel, int count) {
            expect(client.publish(channel, "rain"), 1L);
          }

          @Override
          public void onMessage(String channel, String message) {
            heard.add(message);
            unsubscribe();
          }
        };
    client.subscribe(subscriber, "news");
    return heard;
  }

  private static void expect(Object found, Object expected) {
    if (!expected.equals(found)) {
      throw new AssertionError("found " + found + ", expected " + expected);
    }
  }
}
