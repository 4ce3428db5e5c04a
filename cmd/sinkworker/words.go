package main

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// printable escapes whatever a terminal would act on and not show. The escapes
// are JSON's, so a line of JSON keeps its meaning.
func printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, isControl) {
		return text
	}
	var shown strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&shown, `\x%02x`, text[0])
		case isControl(r):
			fmt.Fprintf(&shown, `\u%04x`, r)
		default:
			shown.WriteRune(r)
		}
		text = text[size:]
	}
	return shown.String()
}

func isControl(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// plural gives "1 row" and "1,200 rows".
func plural[N int | int64 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return humanize.Comma(int64(n)) + " " + noun + "s"
}

func byteSize(n int64) string { return humanize.IBytes(uint64(n)) }

// compactSize has no space in it, so that it is one field to awk.
func compactSize(n int64) string { return strings.ReplaceAll(byteSize(n), " ", "") }

// age gives a duration to the second.
func age(d time.Duration) string { return max(d, 0).Round(time.Second).String() }

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
