// rueidis with its default options, which turn on its client-side cache.
package main

import (
	"context"
	"crypto/x509"
	"log"
	"os"
	"time"

	"github.com/redis/rueidis"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func connect() rueidis.Client {
	options := must(rueidis.ParseURL(os.Getenv("SEALKV_URL")))
	options.TLSConfig.RootCAs = x509.NewCertPool()
	options.TLSConfig.RootCAs.AppendCertsFromPEM(must(os.ReadFile("ca.crt")))
	return must(rueidis.NewClient(options))
}

func main() {
	ctx, reader, writer := context.Background(), connect(), connect()
	defer reader.Close()
	defer writer.Close()
	read := func() rueidis.RedisResult {
		return reader.DoCache(ctx, reader.B().Get().Key("colour").Cache(), time.Hour)
	}
	for _, colour := range []string{"red", "green", "blue"} {
		must(writer.Do(ctx, writer.B().Set().Key("colour").Value(colour).Build()).ToString())
		deadline := time.Now().Add(10 * time.Second)
		for must(read().ToString()) != colour {
			if time.Now().After(deadline) {
				log.Panicf("the cache never learned of %s", colour)
			}
			time.Sleep(10 * time.Millisecond)
		}
		if !read().IsCacheHit() {
			log.Panicf("%s was not cached", colour)
		}
	}
}
