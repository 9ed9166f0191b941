// Package client reads and writes the blobs and action results of any cache that
// speaks the Remote Execution API v2. It trusts no blob until it has checked the
// digest, and it never retries: how long to try is the caller's decision.
package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/cas"
)

// ErrMismatch means that a blob's bytes are not those that its digest names.
var ErrMismatch = errors.New("does not match its digest")

// Client is a connection to one instance of a server. It is safe for concurrent use.
type Client struct {
	conn     *grpc.ClientConn
	instance string
	batch    atomic.Int64 // the size of a batch, once the server has told its limit
}

// Conn returns the connection, on which every call carries the token.
func (c *Client) Conn() *grpc.ClientConn { return c.conn }

// Instance returns the instance name in the address.
func (c *Client) Instance() string { return c.instance }

// Close ends the connection and any calls on it.
func (c *Client) Close() { _ = c.conn.Close() } // It fails only if already closed.

// Result returns an action's result, or cas.ErrNotFound.
func (c *Client) Result(ctx context.Context, action cas.Digest) (*repb.ActionResult, error) {
	result, err := repb.NewActionCacheClient(c.conn).GetActionResult(ctx, &repb.GetActionResultRequest{InstanceName: c.instance, ActionDigest: ToProto(action)})
	return result, notFound(err)
}

// SetResult stores an action's result. Upload the blobs that it names first.
func (c *Client) SetResult(ctx context.Context, action cas.Digest, result *repb.ActionResult) error {
	_, err := repb.NewActionCacheClient(c.conn).UpdateActionResult(ctx, &repb.UpdateActionResultRequest{InstanceName: c.instance, ActionDigest: ToProto(action), ActionResult: result})
	return err
}

func notFound(err error) error {
	if status.Code(err) == codes.NotFound {
		return cas.ErrNotFound
	}
	return err
}

// ToProto returns a digest in the API's form.
func ToProto(d cas.Digest) *repb.Digest {
	return &repb.Digest{Hash: d.Hash.String(), SizeBytes: d.Size}
}

// FromProto reads a digest in the API's form, which may come from anyone.
func FromProto(d *repb.Digest) (cas.Digest, error) {
	hash, err := cas.ParseHash(d.GetHash())
	if err != nil || d.GetSizeBytes() < 0 {
		return cas.Digest{}, fmt.Errorf("%.70q of %d bytes is not a SHA-256 digest", d.GetHash(), d.GetSizeBytes())
	}
	return cas.Digest{Hash: hash, Size: d.GetSizeBytes()}, nil
}
