package worker

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/cas"
)

// maxViolations keeps a list of missing blobs within gRPC's default message size.
const maxViolations = 20_000

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// missing names blobs that the client must upload before it tries again.
func missing(digests ...cas.Digest) error {
	var failure errdetails.PreconditionFailure
	for _, d := range digests[:min(len(digests), maxViolations)] {
		failure.Violations = append(failure.Violations, &errdetails.PreconditionFailure_Violation{Type: "MISSING", Subject: "blobs/" + d.String()})
	}
	text := fmt.Sprintf("the store lacks %d of the action's blobs, such as %s; upload them and try again", len(digests), digests[0])
	s, err := status.New(codes.FailedPrecondition, text).WithDetails(&failure)
	if err != nil {
		return err
	}
	return s.Err()
}

// orMissing turns the store's error for an absent or damaged blob into the API's.
func orMissing(d cas.Digest, err error) error {
	if errors.Is(err, cas.ErrNotFound) {
		return missing(d)
	}
	return err
}

// asStatus gives any error a code. That of nil is OK.
func asStatus(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	code := codes.Internal
	if _, large := errors.AsType[*cas.TooLargeError](err); large || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		code = codes.ResourceExhausted
	}
	return status.New(code, strings.ToValidUTF8(err.Error(), "?"))
}
