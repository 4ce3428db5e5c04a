package main

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		"Grüße <&> 新商品 👩\u200d💻":    "Grüße <&> 新商品 👩\u200d💻",
		"a\x1b[2Jb\r\n\t\x7f":       `a\u001b[2Jb\u000d\u000a\u0009\u007f`,
		"\u009b2J \x9b2J \uFFFD":    `\u009b2J \x9b2J ` + "\uFFFD",
		"\u202egnp.exe \u2028 next": `\u202egnp.exe \u2028 next`,
	} {
		if got := printable(text); got != want {
			t.Errorf("printable(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestJSONIsEscapedAndKeepsItsMeaning(t *testing.T) {
	const text = "\x1b\u009b\u202e\x7f<&>\n"
	var stdout strings.Builder
	if err := (&console{stdout: &stdout}).json(text); err != nil {
		t.Fatal(err)
	}
	line := strings.TrimSuffix(stdout.String(), "\n")
	var got string
	if err := json.Unmarshal([]byte(line), &got); err != nil || got != text || strings.ContainsFunc(line, isControl) {
		t.Errorf("printed %q, which reads as %q, %v", line, got, err)
	}
}

func TestOnlyATerminalGetsEscapesAndHeadings(t *testing.T) {
	const data = "{\t\"a\":\"\x1b\"}\r\n\n{}"
	for terminal, want := range map[bool]string{false: data, true: "ROWS\n{\t\"a\":\"\\u001b\"}\n\n{}\n"} {
		var stdout strings.Builder
		c := &console{stdout: &stdout, terminal: terminal}
		if err := c.heading("ROWS"); err != nil {
			t.Fatal(err)
		}
		if err := c.exact([]byte(data)); err != nil || stdout.String() != want {
			t.Errorf("with terminal %t, printed %q, %v; want %q", terminal, &stdout, err, want)
		}
	}
}

func TestProgressShowsOnlyLongWorkOnATerminal(t *testing.T) {
	for name, test := range map[string]struct {
		watched bool
		takes   time.Duration
		shown   bool
	}{
		"long":            {true, 2 * time.Second, true},
		"short":           {true, 100 * time.Millisecond, false},
		"into a log file": {false, 2 * time.Second, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var stderr strings.Builder
				p := (&console{stderr: &stderr, watched: test.watched}).count("verifying", 10)
				p.done.Add(4)
				time.Sleep(test.takes) // The clock is synctest's.
				p.stop()

				screen := stderr.String()
				if shown := strings.Contains(screen, "verifying") && strings.Contains(screen, "4/10"); shown != test.shown {
					t.Errorf("the screen got %q", screen)
				}
				if test.shown && !strings.HasSuffix(screen, " \r") {
					t.Errorf("the bar was not wiped: %q", screen)
				}
			})
		})
	}
}
