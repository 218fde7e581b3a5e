import java.net.URI;
import java.util.Set;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.RedisClusterClient;
import redis.clients.jedis.SslOptions;
import redis.clients.jedis.exceptions.JedisException;

/** Counts in many slots with Jedis, and prints each error. */
public final class JedisPartitions {
  private JedisPartitions() {}

  static RedisClusterClient connect(SslOptions tls) {
    var url = URI.create(System.getenv("SEALKV_URL"));
    var config = DefaultJedisClientConfig.builder(url).sslOptions(tls).build();
    var first = new HostAndPort(url.getHost(), url.getPort());
    return RedisClusterClient.builder().nodes(Set.of(first)).clientConfig(config).build();
  }

  public static void main(String[] arguments) throws Exception {
    try (var client = connect(JedisClient.trust())) {
      for (var count = 0; ; count++) {
        try {
          client.incr("java" + count % 8);
        } catch (JedisException error) {
          System.out.println("failed: " + error);
        }
        Thread.sleep(5);
      }
    }
  }
}
