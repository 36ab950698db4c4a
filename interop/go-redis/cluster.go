package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const lists = 500

func acrossSlots(client *redis.ClusterClient) {
	pipeline := client.Pipeline()
	values := make([]*redis.StringCmd, 100)
	for i := range values {
		pipeline.Set(ctx, fmt.Sprint("go:item:", i), i, 0)
		values[i] = pipeline.GetDel(ctx, fmt.Sprint("go:item:", i))
	}
	must(pipeline.Exec(ctx))
	for i, value := range values {
		expect("pipelined GETDEL", value.Val(), fmt.Sprint(i))
	}
	transaction := client.TxPipeline()
	transaction.Set(ctx, "{go}a", 1, 0)
	transaction.Incr(ctx, "{go}b")
	must(transaction.Exec(ctx))
	script := redis.NewScript("return redis.call('DEL', KEYS[1], KEYS[2])")
	expect("a script", must(script.Run(ctx, client, []string{"{go}a", "{go}b"}).Int()), 2)
	expect("CLUSTER SHARDS", len(must(client.ClusterShards(ctx).Result())), 3)
}

func cluster(addresses []string) {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addresses})
	defer client.Close()
	acrossSlots(client)
	var isOver atomic.Bool
	go func() {
		must(io.ReadAll(os.Stdin))
		isOver.Store(true)
	}()
	for number := 0; !isOver.Load(); number++ {
		key, began, outcome := fmt.Sprint("list:go:", number%lists), time.Now(), "ok"
		if err := client.RPush(ctx, key, number).Err(); err != nil {
			log.Printf("%s: %v", key, err)
			outcome = "unknown"
		}
		fmt.Println(outcome, key, number, began.UnixMilli(), time.Now().UnixMilli())
		time.Sleep(5 * time.Millisecond)
	}
	acrossSlots(client)
}
