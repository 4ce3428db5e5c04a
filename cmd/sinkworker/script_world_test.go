package main

import (
	"bytes"
	"context"
	"os"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/text/encoding/unicode"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/config"
	"github.com/sinkworker/sinkworker/internal/sink/backend"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/sink/s3"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file has the script commands that act on the broker, the store and files, as
// other tools would.

func jetStream(ts *testscript.TestScript) jetstream.JetStream {
	js, err := jetstream.New(sceneOf(ts).nc, jetstream.WithDefaultTimeout(patience))
	ts.Check(err)
	return js
}

// send SUBJECT BODY|@FILE [HEADER=VALUE...] publishes to a stream. The subject and
// the values may have Go's escapes.
func send(ts *testscript.TestScript, args []string) {
	msg := &nats.Msg{Subject: unquote(ts, args[0]), Header: nats.Header{}, Data: []byte(args[1])}
	if file, ok := strings.CutPrefix(args[1], "@"); ok {
		msg.Data = []byte(ts.ReadFile(file))
	}
	for _, header := range args[2:] {
		name, value, _ := strings.Cut(header, "=")
		msg.Header.Add(name, unquote(ts, value))
	}
	_, err := jetStream(ts).PublishMsg(context.Background(), msg)
	ts.Check(err)
}

// purge STREAM empties a stream.
func purge(ts *testscript.TestScript, args []string) {
	stream, err := jetStream(ts).Stream(context.Background(), args[0])
	ts.Check(err)
	ts.Check(stream.Purge(context.Background()))
}

// limit STREAM BYTES sets a stream's largest message, or with -1 lifts the limit.
func limit(ts *testscript.TestScript, args []string) {
	size, err := strconv.ParseInt(args[1], 10, 32)
	ts.Check(err)
	stream, err := jetStream(ts).Stream(context.Background(), args[0])
	ts.Check(err)
	cfg := stream.CachedInfo().Config
	cfg.MaxMsgSize = int32(size)
	_, err = jetStream(ts).UpdateStream(context.Background(), cfg)
	ts.Check(err)
}

// loader NAME N subscribes as a loader would, and prints its next N events.
func loader(ts *testscript.TestScript, args []string) {
	n, err := strconv.Atoi(args[1])
	ts.Check(err)
	consumer, err := jetStream(ts).CreateOrUpdateConsumer(context.Background(), broker.EventsStream,
		jetstream.ConsumerConfig{Durable: args[0], FilterSubject: "partition.finalized.>"})
	ts.Check(err)
	out := ts.Stdout()
	for range n {
		msg, err := consumer.Next(jetstream.FetchMaxWait(patience))
		ts.Check(err)
		ts.Check(msg.DoubleAck(context.Background()))
		_, err = out.Write(append(msg.Data(), '\n'))
		ts.Check(err)
	}
}

// put NAME FILE|- replaces a file in the store, or with - deletes it. The name may
// have Go's escapes.
func put(ts *testscript.TestScript, args []string) {
	ctx, name, files := context.Background(), unquote(ts, args[0]), openStore(ts)
	ts.Check(files.Delete(ctx, name))
	if args[1] != "-" {
		ts.Check(files.Create(ctx, name, store.Bytes([]byte(ts.ReadFile(args[1])))))
	}
}

func openStore(ts *testscript.TestScript) store.Store {
	cfg, err := config.Load(environment(ts))
	ts.Check(err)
	if cfg.Sink().Backend == backend.Object {
		bucket, err := s3.Open(context.Background(), cfg.Sink().S3)
		ts.Check(err)
		return bucket
	}
	disk, err := filesystem.Open(ts.MkAbs(cfg.Root))
	ts.Check(err)
	return disk
}

// unescape FILE TEXT writes text that has Go's escapes to a file.
func unescape(ts *testscript.TestScript, args []string) {
	writeFile(ts, args[0], []byte(unquote(ts, args[1])))
}

// repeat FILE N LINE writes a file of equal lines.
func repeat(ts *testscript.TestScript, args []string) {
	n, err := strconv.Atoi(args[1])
	ts.Check(err)
	writeFile(ts, args[0], bytes.Repeat([]byte(args[2]+"\n"), n))
}

// convert FROM TO STEP... copies a file through the steps gzip, zstd, crlf, utf16,
// and cut, which drops the last three bytes.
func convert(ts *testscript.TestScript, args []string) {
	data := []byte(ts.ReadFile(args[0]))
	for _, step := range args[2:] {
		var err error
		switch step {
		case "gzip", "zstd":
			var packed bytes.Buffer
			err = codec.Codec(step).Compress(&packed, bytes.NewReader(data))
			data = packed.Bytes()
		case "crlf":
			data = bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))
		case "utf16":
			data, err = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(data)
		case "cut":
			data = data[:len(data)-3]
		default:
			ts.Fatalf("unknown step %s", step)
		}
		ts.Check(err)
	}
	writeFile(ts, args[1], data)
}

func unquote(ts *testscript.TestScript, text string) string {
	plain, err := strconv.Unquote(`"` + strings.ReplaceAll(text, `"`, `\"`) + `"`)
	ts.Check(err)
	return plain
}

func writeFile(ts *testscript.TestScript, name string, data []byte) {
	ts.Check(os.WriteFile(ts.MkAbs(name), data, 0o666))
}
