// Package fault marks the errors that have an exit code of their own.
// A message reads "what is wrong; what to do".
package fault

import (
	"errors"
	"fmt"
)

// Class says what kind of trouble an error reports. The zero value is no class.
type Class int

const (
	// Usage is a bad command line, config or repository.
	Usage Class = iota + 1
	// Refused is a request that Tollgate turns down, failing closed.
	Refused
	// Expired is a bounded wait that ran out.
	Expired
)

// Error gives its cause a class, and adds nothing to its message.
type Error struct {
	Class Class
	Err   error
}

func (e *Error) Error() string { return e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }

// Usagef is fmt.Errorf for an error of class Usage.
func Usagef(format string, args ...any) error {
	return &Error{Class: Usage, Err: fmt.Errorf(format, args...)}
}

// Refusedf is fmt.Errorf for an error of class Refused.
func Refusedf(format string, args ...any) error {
	return &Error{Class: Refused, Err: fmt.Errorf(format, args...)}
}

// Expiredf is fmt.Errorf for an error of class Expired.
func Expiredf(format string, args ...any) error {
	return &Error{Class: Expired, Err: fmt.Errorf(format, args...)}
}

// ClassOf returns the outermost class in err's chain, if there is one.
func ClassOf(err error) (Class, bool) {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Class, true
	}
	return 0, false
}
