package config

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/sink/backend"
)

// Each type here parses one kind of value, and says what it accepts.

// Address is a host and port to listen on, or Off.
type Address string

// Off means not to listen.
const Off Address = "off"

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Address) UnmarshalText(text []byte) error {
	*a = Address(text)
	_, port, _ := net.SplitHostPort(string(text))
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && *a != Off {
		return errors.New("it must be host:port, or off")
	}
	return nil
}

// Duration is a positive length of time.
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 10*time.Millisecond {
		return errors.New("it must be a duration of at least 10ms, with a unit, such as 30s or 2m")
	}
	*d = Duration(parsed)
	return nil
}

// LogFormat is Text, JSON or, to choose by the output, empty.
type LogFormat string

// The log formats.
const (
	Text LogFormat = "text"
	JSON LogFormat = "json"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *LogFormat) UnmarshalText(text []byte) error { return either(f, text, Text, JSON) }

type storeKind backend.Kind

func (b *storeKind) UnmarshalText(text []byte) error {
	return either(b, text, storeKind(backend.Filesystem), storeKind(backend.Object))
}

type required bool

func (r *required) UnmarshalText(text []byte) error {
	var word string
	err := either(&word, text, "required", "off")
	*r = word == "required"
	return err
}

func either[T ~string](value *T, text []byte, a, b T) error {
	if *value = T(strings.ToLower(string(text))); *value != a && *value != b {
		return fmt.Errorf("it must be %s or %s", a, b)
	}
	return nil
}

type boolean bool

func (b *boolean) UnmarshalText(text []byte) error {
	parsed, err := strconv.ParseBool(string(text))
	if *b = boolean(parsed); err != nil {
		return errors.New("it must be true or false")
	}
	return nil
}

type domain string

func (d *domain) UnmarshalText(text []byte) error {
	*d = domain(text)
	return broker.CheckDomain(string(text))
}

type level slog.Level

func (l *level) UnmarshalText(text []byte) error {
	if strings.EqualFold(string(text), "warning") {
		text = []byte("warn")
	}
	if (*slog.Level)(l).UnmarshalText(text) != nil {
		return errors.New("it must be debug, info, warn or error")
	}
	return nil
}

type size int64

func (s *size) UnmarshalText(text []byte) error {
	parsed, err := humanize.ParseBytes(string(text))
	if err != nil || parsed < 64<<10 || parsed > math.MaxInt64 {
		return errors.New("it must be a size of at least 64KiB, such as 512MiB or 4GiB")
	}
	*s = size(parsed)
	return nil
}

type (
	replicas    int
	shards      int
	concurrency int
)

func (n *replicas) UnmarshalText(text []byte) error    { return upTo(n, text, 5) }
func (n *shards) UnmarshalText(text []byte) error      { return upTo(n, text, broker.MaxShards) }
func (n *concurrency) UnmarshalText(text []byte) error { return upTo(n, text, 1024) }

func upTo[T ~int](value *T, text []byte, limit int) error {
	parsed, err := strconv.Atoi(string(text))
	if err != nil || parsed < 1 || parsed > limit {
		return fmt.Errorf("it must be a whole number from 1 to %d", limit)
	}
	*value = T(parsed)
	return nil
}

func isEndpoint(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil
}
