// Command etcd-load measures the puts per second of an etcd cluster, through etcd's own client.
//
// It sends to the leader only, which spares etcd the forwarding, and prints one number.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const patience = 20 * time.Second

func connect(endpoint string) (*etcd.Client, error) {
	return etcd.New(etcd.Config{Endpoints: []string{endpoint}, Logger: zap.NewNop()})
}

// leader waits for an election, and connects to its winner.
func leader(endpoints []string) (*etcd.Client, error) {
	for start := time.Now(); time.Since(start) < patience; time.Sleep(100 * time.Millisecond) {
		for _, endpoint := range endpoints {
			client, err := connect(endpoint)
			if err != nil {
				return nil, err
			}
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			status, err := client.Status(ctx, endpoint)
			cancel()
			if err == nil && status.Leader == status.Header.MemberId {
				return client, nil
			}
			client.Close()
		}
	}
	return nil, errors.New("etcd elected no leader")
}

func main() {
	clients := flag.Int("clients", 50, "puts in flight")
	keys := flag.Int("keys", 1_000_000, "distinct keys")
	duration := flag.Duration("duration", time.Second, "how long to write")
	flag.Parse()

	client, err := leader(flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), *duration+patience)
	defer cancel()

	value := strings.Repeat("v", 32)
	var puts atomic.Int64
	var writers sync.WaitGroup
	start := time.Now()
	for range *clients {
		writers.Go(func() {
			for time.Since(start) < *duration {
				key := fmt.Sprintf("key:%012d", rand.IntN(*keys))
				if _, err := client.Put(ctx, key, value); err != nil {
					log.Fatalf("put %s: %v", key, err)
				}
				puts.Add(1)
			}
		})
	}
	writers.Wait()
	fmt.Println(float64(puts.Load()) / time.Since(start).Seconds())
}
