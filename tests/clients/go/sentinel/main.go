// Command sentinel counts with go-redis, wherever the primary is, and prints each error.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

func main() {
	ca, err := os.ReadFile("ca.crt")
	if err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	password := os.Getenv("SEALKV_PASSWORD")

	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName:       "sealkv",
		SentinelAddrs:    strings.Split(os.Getenv("SEALKV_HOSTS"), ","),
		SentinelUsername: "app",
		SentinelPassword: password,
		Username:         "app",
		Password:         password,
		TLSConfig:        &tls.Config{RootCAs: roots},
	})

	for range time.Tick(10 * time.Millisecond) {
		if err := client.Incr(context.Background(), "go").Err(); err != nil {
			fmt.Println("failed:", err)
		}
	}
}
