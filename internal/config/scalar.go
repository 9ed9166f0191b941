package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
)

const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

var errNotPositive = errors.New("is not above zero; give a positive value, or leave the setting out")

// madeOf reports whether text is one or more of the given characters.
func madeOf(text, characters string) bool {
	return text != "" && strings.Trim(text, characters) == ""
}

func checkGateName(name string) error {
	if !madeOf(name, alphanumeric+"_.:-") || name[0] == '-' {
		return errors.New(`is not a gate name; use letters, digits and _.:- with no leading "-", and write several as [a, b]`)
	}
	return nil
}

func checkCommand(command string) error {
	if strings.TrimSpace(command) == "" {
		return errors.New("is an empty command; give one, or turn the gate off with enabled: false")
	}
	return nil
}

func checkBranch(name string) error {
	if name == "" || name[0] == '-' || strings.ContainsAny(name, ` ~^:?*[\`) || strings.ContainsFunc(name, unicode.IsControl) {
		return errors.New("is not a branch name; give one such as main")
	}
	return nil
}

func checkVariablePattern(name string) error {
	if name == "" || strings.ContainsAny(name, "=,$") || strings.ContainsFunc(name, unicode.IsSpace) {
		return errors.New("is not a variable name; give the name alone, and write several as [A, B]")
	}
	return nil
}

func checkVariable(name string) error {
	if strings.Contains(name, "*") {
		return errors.New("is a pattern; name one variable")
	}
	return checkVariablePattern(name)
}

// ParseDuration reads a positive duration. Its error is like ParseSize's.
func ParseDuration(text string) (time.Duration, error) {
	if n, err := strconv.ParseFloat(text, 64); err == nil && madeOf(text, "0123456789.") && n > 0 {
		return 0, fmt.Errorf("has no unit; write %ss for seconds or %[1]sm for minutes", text)
	}
	d, err := time.ParseDuration(text)
	if strings.HasPrefix(text, "-") || err == nil && d == 0 {
		return 0, errNotPositive
	} else if err != nil {
		return 0, errors.New("is not a duration; write it like 30s, 10m or 1h30m")
	}
	return d, nil
}

// ParseCores reads a positive number of cores. Its error is like ParseSize's.
func ParseCores(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
		return 0, errors.New("is not a number of cores; write it like 2 or 0.5")
	} else if n <= 0 {
		return 0, errNotPositive
	}
	return n, nil
}

// ParseSize reads a positive size such as 300MiB or 1.5GB. Its error completes a sentence
// that starts with the text. A bare number is bytes, unless so small that a unit must be missing.
func ParseSize(text string) (uint64, error) {
	n, err := humanize.ParseBytes(text)
	switch {
	case strings.HasPrefix(text, "-") || err == nil && n == 0:
		return 0, errNotPositive
	case err != nil || n > math.MaxInt64 || strings.Contains(text, ","): // "1,5GiB" would be read as 15
		return 0, errors.New("is not a size; write it like 300MiB or 1.5GiB")
	case n < humanize.MiByte && madeOf(text, "0123456789."):
		return 0, fmt.Errorf("has no unit; write it like %sMiB", text)
	}
	return n, nil
}
