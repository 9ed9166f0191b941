package queue_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tollgate-ci/tollgate/queue"
)

// Ann leaves a change in the queue and goes. Bob serves the queue while he waits
// for his own, which fails. The log and the target here are in memory.
func Example() {
	ctx := context.Background()
	store, target := newMemoryLog(), newMemoryTarget()
	target.flaws["typo"] = flaw{bad: true}
	join := func(name string) *queue.Party {
		client, err := queue.Connect(ctx, store, queue.ClientOptions{Party: name})
		if err != nil {
			log.Fatal(err)
		}
		return &queue.Party{Client: client, Target: target}
	}

	parser := readyEntry("parser")
	parser.Detached = true
	if _, err := join("ann").Submit(ctx, parser); err != nil {
		log.Fatal(err)
	}
	res, err := join("bob").Land(ctx, readyEntry("typo"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("typo %s: %s\n", res.Fate, res.Fault.Message)
	fmt.Println("on the target:", target.units(target.Known()))
	// Output:
	// typo failed: a test fails
	// on the target: [parser]
}
