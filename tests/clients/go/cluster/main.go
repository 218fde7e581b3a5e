// Command cluster counts in many slots with go-redis, and prints each error.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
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

	options, err := redis.ParseClusterURL(os.Getenv("SEALKV_URL"))
	if err != nil {
		log.Fatal(err)
	}
	options.TLSConfig = &tls.Config{RootCAs: roots}
	client := redis.NewClusterClient(options)

	for count := 0; ; count++ {
		if err := client.Incr(context.Background(), fmt.Sprint("go", count%8)).Err(); err != nil {
			fmt.Println("failed:", err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}
