import java.util.Arrays;
import java.util.stream.Collectors;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.RedisSentinelClient;
import redis.clients.jedis.SslOptions;
import redis.clients.jedis.exceptions.JedisException;

/** Counts with Jedis, wherever the primary is, and prints each error. */
public final class JedisSentinel {
  private JedisSentinel() {}

  static RedisSentinelClient connect(SslOptions tls) {
    var hosts = Arrays.stream(System.getenv("SEALKV_HOSTS").split(",")).map(HostAndPort::from);
    var login = DefaultJedisClientConfig.builder().user("app");
    var config = login.password(System.getenv("SEALKV_PASSWORD")).sslOptions(tls).build();
    var builder = RedisSentinelClient.builder().masterName("sealkv");
    builder.sentinels(hosts.collect(Collectors.toSet()));
    return builder.sentinelClientConfig(config).clientConfig(config).build();
  }

  public static void main(String[] arguments) throws Exception {
    try (var client = connect(JedisClient.trust())) {
      while (true) {
        try {
          client.incr("java");
        } catch (JedisException error) {
          System.out.println("failed: " + error);
        }
        Thread.sleep(10);
      }
    }
  }
}
