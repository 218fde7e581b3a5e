import java.io.FileInputStream;
import java.net.URI;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import javax.net.ssl.TrustManagerFactory;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.api.geo.GeoEntry;
import org.redisson.api.geo.GeoSearchArgs;
import org.redisson.api.geo.GeoUnit;
import org.redisson.config.Config;

public class RedissonObjects {
  static RedissonClient connect() throws Exception {
    var trusted = KeyStore.getInstance("JKS");
    trusted.load(null, null);
    try (var file = new FileInputStream("ca.crt")) {
      var ca = CertificateFactory.getInstance("X.509").generateCertificate(file);
      trusted.setCertificateEntry("sealkv", ca);
    }
    var trust = TrustManagerFactory.getInstance("PKIX");
    trust.init(trusted);
    var url = URI.create(System.getenv("SEALKV_URL"));
    var login = url.getUserInfo().split(":");
    var config = new Config().setUsername(login[0]).setPassword(login[1]);
    config.setSslTrustManagerFactory(trust);
    config.useSingleServer().setAddress("rediss://" + url.getHost() + ":" + url.getPort());
    return Redisson.create(config);
  }

  static void expect(Object expected, Object actual) {
    if (!Objects.equals(expected, actual)) {
      throw new AssertionError("expected " + expected + ", and got " + actual);
    }
  }

  static void nativeMapCache(RedissonClient client) throws InterruptedException {
    var sessions = client.<String, String>getMapCacheNative("sessions");
    sessions.put("ann", "stays", Duration.ofHours(1));
    sessions.put("bob", "goes", Duration.ofMillis(50));
    Thread.sleep(200);
    expect("stays", sessions.get("ann"));
    expect(true, sessions.remainTimeToLive("ann") > 0);
    expect(null, sessions.get("bob"));
  }

  static void geo(RedissonClient client) {
    var towns = client.<String>getGeo("towns");
    towns.add(new GeoEntry(13.361389, 38.115556, "Palermo"));
    towns.add(new GeoEntry(15.087269, 37.502669, "Catania"));
    expect(166.2742, towns.dist("Palermo", "Catania", GeoUnit.KILOMETERS));
    var near = GeoSearchArgs.from(15, 37).radius(100, GeoUnit.KILOMETERS);
    expect(List.of("Catania"), towns.search(near));
  }

  static void bloomFilter(RedissonClient client) {
    var seen = client.<String>getBloomFilter("seen");
    expect(true, seen.tryInit(55_000_000, 0.03));
    for (var name : List.of("ann", "bob", "cy")) {
      expect(true, seen.add(name));
      expect(true, seen.contains(name));
    }
    expect(false, seen.contains("dee"));
    expect(3L, seen.count());
  }

  public static void main(String[] arguments) throws Exception {
    var client = connect();
    try {
      nativeMapCache(client);
      geo(client);
      bloomFilter(client);
    } finally {
      client.shutdown();
    }
  }
}
