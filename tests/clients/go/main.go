// Command clients runs go-redis against the store.
package main

import (
	"context"
	"crypto/x509"
	"log"
	"os"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"
)

func connect() (*redis.Client, error) {
	options, err := redis.ParseURL(os.Getenv("SEALKV_URL"))
	if err != nil {
		return nil, err
	}
	ca, err := os.ReadFile("ca.crt")
	if err != nil {
		return nil, err
	}
	options.TLSConfig.RootCAs = x509.NewCertPool()
	options.TLSConfig.RootCAs.AppendCertsFromPEM(ca)
	return redis.NewClient(options), nil
}

func main() {
	ctx, client := context.Background(), must(connect()).WithTimeout(time.Minute)

	must(client.Set(ctx, "greeting", "hello", time.Minute).Result())
	expect(must(client.Get(ctx, "greeting").Result()), "hello")
	expect(client.Get(ctx, "absent").Err(), error(redis.Nil))

	pipeline := client.TxPipeline()
	pipeline.HSet(ctx, "user", "name", "ann")
	user := pipeline.HGetAll(ctx, "user")
	must(pipeline.Exec(ctx))
	expect(user.Val(), map[string]string{"name": "ann"})

	script := redis.NewScript("return redis.call('INCRBY', KEYS[1], ARGV[1])")
	expect(must(script.Run(ctx, client, []string{"n"}, 7).Int()), 7)

	entry := redis.XAddArgs{Stream: "events", Values: []string{"kind", "login"}}
	id := must(client.XAdd(ctx, &entry).Result())
	read := must(client.XRead(ctx, &redis.XReadArgs{Streams: []string{"events", "0"}}).Result())
	expect(read[0].Messages[0].ID, id)
	expect(read[0].Messages[0].Values, map[string]any{"kind": "login"})

	subscriber := client.Subscribe(ctx, "news")
	must(subscriber.Receive(ctx))
	expect(must(client.Publish(ctx, "news", "rain").Result()), 1)
	expect(must(subscriber.ReceiveMessage(ctx)).Payload, "rain")

	// An oblivious database pads its replies inside TLS.
	oblivious := client.Conn()
	must(oblivious.Select(ctx, 12).Result())
	expect(must(oblivious.MGet(ctx, make([]string, 200)...).Result()), make([]any, 200))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func expect[T any](found, expected T) {
	if !reflect.DeepEqual(found, expected) {
		log.Panicf("found %v, expected %v", found, expected)
	}
}
