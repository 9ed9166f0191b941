package main

import (
	"context"
	"fmt"
	"iter"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tollgate-ci/tollgate/cas/client"
)

const (
	clientCount = 16
	// loadLimit bounds one load, should a cache stop answering.
	loadLimit = 10 * time.Minute
)

// cacheCall makes one prepared request, and checks the answer.
type cacheCall func(context.Context, *grpc.ClientConn) error

// cacheClients are the connections to one cache.
type cacheClients struct {
	address string
	all     []*client.Client
}

func dialCache(address string) (*cacheClients, error) {
	if !strings.Contains(address, "://") {
		address = "grpc://" + address
	}
	c := &cacheClients{address: address}
	for range clientCount {
		one, err := client.Dial(address, client.Options{})
		if err != nil {
			c.close()
			return nil, err
		}
		if c.all = append(c.all, one); one.Instance() != "" {
			c.close()
			return nil, fmt.Errorf("%s names an instance; leave that out, since the default one is measured", address)
		}
	}
	return c, nil
}

func (c *cacheClients) close() {
	for _, one := range c.all {
		one.Close()
	}
}

// drive has the clients take calls in order while more allows, and counts them.
func (c *cacheClients) drive(ctx context.Context, calls []cacheCall, more func(next int) bool) (int64, error) {
	ctx, cancel := context.WithCancel(ctx) // A deadline would travel with every call.
	defer cancel()
	defer time.AfterFunc(loadLimit, cancel).Stop()
	var next, done atomic.Int64
	clients, ctx := errgroup.WithContext(ctx)
	for _, one := range c.all {
		clients.Go(func() error {
			for i := int(next.Add(1) - 1); more(i); i = int(next.Add(1) - 1) {
				if err := calls[i%len(calls)](ctx, one.Conn()); err != nil {
					return fmt.Errorf("%s: %w", c.address, err)
				}
				done.Add(1)
			}
			return nil
		})
	}
	err := clients.Wait()
	return done.Load(), err
}

// complete makes every call once.
func (c *cacheClients) complete(ctx context.Context, calls []cacheCall) error {
	_, err := c.drive(ctx, calls, func(next int) bool { return next < len(calls) })
	return err
}

// rate starts calls for one phase, waits for them, and returns how many were made a second.
func (c *cacheClients) rate(ctx context.Context, calls []cacheCall, repeat bool, phase time.Duration) (float64, error) {
	runtime.GC() // Preparing the calls must not be paid for now.
	began := time.Now()
	done, err := c.drive(ctx, calls, func(next int) bool {
		return next < clientCount || time.Since(began) < phase && (repeat || next < len(calls))
	})
	return float64(done) / time.Since(began).Seconds(), err
}

// wire is an encoded message. The clients share the CPUs with the cache, so
// they encode beforehand and decode no more than they check.
type wire []byte

func encode(m proto.Message) wire {
	data, err := proto.Marshal(m)
	if err != nil {
		panic(err) // Only text that is not UTF-8 can fail, and none is made here.
	}
	return data
}

// fields yields each value of a numbered field, without its length if it has one.
func (w wire) fields(wanted protowire.Number) iter.Seq[wire] {
	return func(yield func(wire) bool) {
		for rest := w; len(rest) > 0; {
			number, kind, size := protowire.ConsumeField(rest)
			if size < 0 {
				return
			}
			value := rest[protowire.SizeTag(number):size]
			if kind == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			if rest = rest[size:]; number == wanted && !yield(value) {
				return
			}
		}
	}
}

// field returns the first value of a numbered field, or nil.
func (w wire) field(number protowire.Number) wire {
	for value := range w.fields(number) {
		return value
	}
	return nil
}

// count returns how many values of a numbered field are good.
func (w wire) count(number protowire.Number, good func(wire) bool) (n int) {
	for value := range w.fields(number) {
		if good(value) {
			n++
		}
	}
	return n
}

// wireCodec sends a wire as it is, and lends each answer to a func(wire).
type wireCodec struct{}

func (wireCodec) Name() string { return "proto" }

func (wireCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(v.(wire))}, nil
}

func (wireCodec) Unmarshal(data mem.BufferSlice, v any) error {
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	v.(func(wire))(whole.ReadOnlyData())
	return nil
}

// unary prepares a call whose answer must hold want items, as tally counts them.
func unary(method string, request proto.Message, want int, tally func(wire) int) cacheCall {
	encoded := encode(request)
	return func(ctx context.Context, conn *grpc.ClientConn) error {
		got := 0
		err := conn.Invoke(ctx, method, encoded, func(answer wire) { got = tally(answer) }, grpc.ForceCodecV2(wireCodec{}))
		return checkTally(method, got, want, err)
	}
}

func checkTally(method string, got, want int, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("%s answered for %d of %d; check that the cache has room, and see its log", method, got, want)
	}
	return err
}
