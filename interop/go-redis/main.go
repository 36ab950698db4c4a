// Command check drives Holdfast with go-redis. See ../README.md for its arguments.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	masterName = "holdfast"
	patience   = 30 * time.Second
	batch      = 1000
)

var ctx = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func expect[T any](what string, got, want T) {
	if !reflect.DeepEqual(got, want) {
		log.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}

func commands(client *redis.Client) {
	expect("FLUSHALL", must(client.FlushAll(ctx).Result()), "OK")
	expect("CLIENT GETNAME", must(client.ClientGetName(ctx).Result()), "interop")
	binary := "\x00\xff\r\n"
	expect("SET", must(client.Set(ctx, "key", binary, time.Hour).Result()), "OK")
	expect("GET", must(client.Get(ctx, "key").Result()), binary)
	expect("SETNX", must(client.SetNX(ctx, "key", "other", 0).Result()), false)
	expect("TTL", must(client.TTL(ctx, "key").Result()).Round(time.Minute), time.Hour)
	expect("GET of nothing", errors.Is(client.Get(ctx, "absent").Err(), redis.Nil), true)
	expect("MGET", must(client.MGet(ctx, "key", "absent").Result()), []any{binary, nil})
	expect("INCRBYFLOAT", must(client.IncrByFloat(ctx, "float", 1.5).Result()), 1.5)
	expect("INCR of text", fmt.Sprint(client.Incr(ctx, "key").Err()),
		"ERR value is not an integer or out of range")
	expect("COMMAND", must(client.Command(ctx).Result())["get"].Arity, 2)
	expect("DEL", must(client.Del(ctx, "key", "float", "absent").Result()), 2)
}

func pipelines(client *redis.Client) {
	pipeline := client.Pipeline()
	counts := make([]*redis.IntCmd, batch)
	for i := range counts {
		pipeline.Set(ctx, fmt.Sprint("item:", i), i, 0)
		counts[i] = pipeline.Incr(ctx, "count")
	}
	must(pipeline.Exec(ctx))
	for i, count := range counts {
		expect("pipelined INCR", count.Val(), int64(i+1))
	}
	seen := map[string]bool{}
	scan := client.Scan(ctx, 0, "item:*", 50).Iterator()
	for scan.Next(ctx) {
		seen[scan.Val()] = true
	}
	expect("SCAN", must(len(seen), scan.Err()), batch)
}

func single(address string) {
	for _, protocol := range []int{2, 3} {
		client := redis.NewClient(&redis.Options{
			Addr: address, Protocol: protocol, DB: 1, ClientName: "interop",
		})
		// go-redis falls back to RESP2 in silence, so ask what was agreed.
		_, isMap := must(client.Do(ctx, "HELLO").Result()).(map[any]any)
		expect("HELLO gives a map", isMap, protocol == 3)
		commands(client)
		pipelines(client)
		client.Close()
	}
}

// reportPort prints the port of the node that the client talks to, once that node takes a write.
func reportPort(client *redis.Client, key string) {
	start := time.Now()
	for {
		err := client.Set(ctx, key, "kept", 0).Err()
		if err == nil {
			break
		}
		if time.Since(start) > patience {
			log.Fatalf("no leader took a write: %v", err)
		}
		time.Sleep(100 * time.Millisecond)
	}
	_, rest, _ := strings.Cut(must(client.Info(ctx, "server").Result()), "tcp_port:")
	port, _, _ := strings.Cut(rest, "\r\n")
	fmt.Println(port)
}

func sentinel(addresses []string) {
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: masterName, SentinelAddrs: addresses,
	})
	defer client.Close()
	reportPort(client, "before")
	must(bufio.NewReader(os.Stdin).ReadString('\n'))
	reportPort(client, "after")
	expect("MGET", must(client.MGet(ctx, "before", "after").Result()), []any{"kept", "kept"})
}

func main() {
	switch addresses := os.Args[1:]; {
	case len(addresses) == 0:
		log.Fatal("usage: check [--cluster] HOST:PORT...")
	case addresses[0] == "--cluster":
		cluster(addresses[1:])
	case len(addresses) == 1:
		single(addresses[0])
	default:
		sentinel(addresses)
	}
}
