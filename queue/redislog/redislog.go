// Package redislog keeps a landing log in a Redis stream, for parties on many hosts.
package redislog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/tollgate-ci/tollgate/queue"
)

const (
	openLimit = 2 * time.Second
	// recheck bounds one XREAD, which a lost record would not wake.
	recheck = time.Second
	records = "records"
	snap    = "snapshot"
)

// Log is a queue.Log.
type Log struct {
	server *server
	name   string
	waits  singleflight.Group
}

// Open connects to the log of that name. The URL has the form
// redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DB][?ca_file=PATH].
// It turns off go-redis's logging, which is one setting for the whole process.
func Open(ctx context.Context, url, name string) (*Log, error) {
	options, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	l := &Log{server: newServer(options), name: name}
	_, err = call(ctx, l.server, openLimit, func(ctx context.Context, c *redis.Client) (int64, error) {
		return c.Exists(ctx, l.key(records)).Result()
	})
	if errors.Is(err, queue.ErrUnreachable) {
		err = fmt.Errorf("%w; start the server or correct its URL, since Tollgate does not fall back to the embedded log", err)
	}
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

// key escapes the name, so that the hash tag is whole whatever the name holds.
func (l *Log) key(part string) string {
	return "tollgate:{log=" + url.QueryEscape(l.name) + "}:" + part
}

// Name implements queue.Log.
func (l *Log) Name() string { return l.name }

// Close implements queue.Log.
func (l *Log) Close() error { return l.server.close() }

// Read implements queue.Log.
func (l *Log) Read(ctx context.Context, after queue.Position, wait time.Duration) ([]queue.Stored, error) {
	limit := time.NewTimer(wait)
	defer limit.Stop()
	for {
		found, err := l.eval(ctx, readScript, after)
		if err != nil || len(found) > 0 || wait <= 0 {
			return found, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-limit.C:
			return nil, nil
		case woken := <-l.grown(after.Seq):
			if woken.Err != nil {
				return nil, woken.Err
			}
		}
	}
}

// grown delivers once the stream is longer than seq, or within recheck. Callers
// share one XREAD, so giving up neither costs a connection nor ties one up.
func (l *Log) grown(seq queue.Seq) <-chan singleflight.Result {
	id := fmt.Sprintf("%d-0", seq)
	return l.waits.DoChan(id, func() (any, error) {
		return call(context.Background(), l.server, recheck+callLimit, func(ctx context.Context, c *redis.Client) ([]redis.XStream, error) {
			return c.XRead(ctx, &redis.XReadArgs{Streams: []string{l.key(records), id}, Count: 1, Block: recheck}).Result()
		})
	})
}

// Append implements queue.Log.
func (l *Log) Append(ctx context.Context, after queue.Position, key string, body []byte) (queue.Stored, error) {
	stored, err := l.eval(ctx, appendScript, after, after.Next(body).Hash, key, body)
	if err != nil {
		return queue.Stored{}, err
	}
	if len(stored) == 0 {
		return queue.Stored{}, queue.ErrConflict
	}
	return stored[0], nil
}

// eval runs a script that answers with records that follow a position.
func (l *Log) eval(ctx context.Context, script string, after queue.Position, more ...any) ([]queue.Stored, error) {
	args := append([]any{int64(after.Seq), after.Hash}, more...)
	reply, err := call(ctx, l.server, callLimit, func(ctx context.Context, c *redis.Client) ([]string, error) {
		return c.Eval(ctx, script, []string{l.key(records)}, args...).StringSlice()
	})
	if err != nil {
		return nil, err
	}
	var found []queue.Stored
	seq := after.Seq
	for fields := range slices.Chunk(reply, 3) {
		seq++
		at, err := strconv.ParseInt(fields[0], 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%w: entry %d of %s is not a record", queue.ErrLost, seq, l.key(records))
		}
		found = append(found, queue.Stored{Position: queue.Position{Seq: seq, Hash: fields[1]}, At: at, Body: []byte(fields[2])})
	}
	return found, nil
}

// Snapshot implements queue.Log.
func (l *Log) Snapshot(ctx context.Context) ([]byte, error) {
	return call(ctx, l.server, callLimit, func(ctx context.Context, c *redis.Client) ([]byte, error) {
		return c.HGet(ctx, l.key(snap), "data").Bytes()
	})
}

// SaveSnapshot implements queue.Log.
func (l *Log) SaveSnapshot(ctx context.Context, at queue.Seq, data []byte) error {
	_, err := call(ctx, l.server, callLimit, func(ctx context.Context, c *redis.Client) (int, error) {
		return c.Eval(ctx, saveScript, []string{l.key(snap)}, int64(at), data).Int()
	})
	return err
}

// Restart implements queue.Log. The old keys are renamed.
func (l *Log) Restart(ctx context.Context) (string, error) {
	aside := l.key("aside:" + time.Now().UTC().Format("20060102T150405Z-") + rand.Text()[:8] + ":")
	keys := []string{l.key(records), l.key(snap), aside + records, aside + snap}
	moved, err := call(ctx, l.server, callLimit, func(ctx context.Context, c *redis.Client) (int, error) {
		return c.Eval(ctx, restartScript, keys).Int()
	})
	if moved == 0 {
		return "", err
	}
	return "the Redis keys " + aside + "*", nil
}
