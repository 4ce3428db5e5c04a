package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// errClosedPipe means that the reader of standard output has gone, as head does.
var errClosedPipe = errors.New("standard output is closed")

// console puts results on standard output, and notes and progress on standard
// error. All but Write escape control characters. It is safe for concurrent use.
type console struct {
	stdout, stderr io.Writer
	// terminal tells whether a person is reading the results, and watched whether one
	// is reading the rest.
	terminal, watched bool

	mu sync.Mutex
	// bar is set while one is on the screen.
	bar *progressbar.ProgressBar
}

func newConsole() *console {
	return &console{stdout: os.Stdout, stderr: os.Stderr, terminal: isTerminal(os.Stdout), watched: isTerminal(os.Stderr)}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Write passes bytes to standard output as they are.
func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.terminal {
		c.clearBar()
	}
	n, err := c.stdout.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		err = errClosedPipe
	}
	return n, err
}

// buffered calls printAll, which has many results at hand, and writes them in few calls. Nothing else may print meanwhile.
func (c *console) buffered(printAll func() error) error {
	direct, buffer := c.stdout, bufio.NewWriterSize(&console{stdout: c.stdout}, 64<<10)
	c.stdout = buffer
	defer func() { c.stdout = direct }()
	return cmp.Or(printAll(), buffer.Flush())
}

// line prints one line of results.
func (c *console) line(format string, args ...any) error {
	_, err := fmt.Fprintln(c, printable(fmt.Sprintf(format, args...)))
	return err
}

// text prints results of any number of lines. It keeps their tabs, and ends the
// last line.
func (c *console) text(text string) error {
	var shown strings.Builder
	for line := range strings.Lines(text) {
		cells := strings.Split(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), "\t")
		for i, cell := range cells {
			cells[i] = printable(cell)
		}
		shown.WriteString(strings.Join(cells, "\t") + "\n")
	}
	_, err := c.Write([]byte(shown.String()))
	return err
}

// exact prints bytes unchanged, unless a terminal would take them for commands.
func (c *console) exact(data []byte) error {
	if c.terminal {
		return c.text(string(data))
	}
	_, err := c.Write(data)
	return err
}

// heading names the columns of a table for a person. Programs get only its rows.
func (c *console) heading(names string) error {
	if !c.terminal {
		return nil
	}
	return c.line("%s", names)
}

// json prints a result as one line of JSON.
func (c *console) json(result any) error {
	var line strings.Builder
	enc := json.NewEncoder(&line)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(result); err != nil {
		return err
	}
	return c.line("%s", strings.TrimSuffix(line.String(), "\n"))
}

// result prints a result in the form that was asked for.
func (c *console) result(asJSON bool, object any, line string) error {
	if asJSON {
		return c.json(object)
	}
	return c.line("%s", line)
}

// note prints one line that is no result.
func (c *console) note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearBar()
	fmt.Fprintln(c.stderr, printable(fmt.Sprintf(format, args...)))
}
