//go:build external

package webui_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// browser is one tab of a headless Chromium. It is driven by the DevTools protocol, over a
// pipe that carries JSON objects with a zero byte after each.
type browser struct {
	t       *testing.T
	in, out *os.File
	replies *bufio.Reader
	session string
	lastID  int
}

type params map[string]any

func openBrowser(t *testing.T) *browser {
	profile, err := os.MkdirTemp("", "chromium-")
	rig.Check(t, err)
	// The sandbox starts neither as root nor where AppArmor forbids user namespaces, and only our own pages are opened.
	cmd := exec.Command("chromium", "--headless", "--no-sandbox", "--remote-debugging-pipe", "--user-data-dir="+profile, "--disable-gpu", "--disable-quic",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--hide-scrollbars",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "about:blank")
	theirIn, in, err := os.Pipe()
	rig.Check(t, err)
	out, theirOut, err := os.Pipe()
	rig.Check(t, err)
	defer theirIn.Close()
	defer theirOut.Close()
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	rig.Check(t, cmd.Start())
	t.Cleanup(func() {
		in.Close() // Chromium then exits.
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		out.Close()
		_ = os.RemoveAll(profile) // Its last processes may still be writing there.
	})

	b := &browser{t: t, in: in, out: out, replies: bufio.NewReader(out)}
	target := call[struct{ TargetID string }](b, "Target.createTarget", params{"url": "about:blank"})
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}).SessionID
	b.resize(1200, 800)
	return b
}

func try[Result any](b *browser, method string, p params) (Result, error) {
	b.lastID++
	request := params{"id": b.lastID, "method": method, "params": p}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	text, err := json.Marshal(request)
	rig.Check(b.t, err)
	_, err = b.in.Write(append(text, 0))
	rig.Check(b.t, err)
	rig.Check(b.t, b.out.SetReadDeadline(time.Now().Add(rig.Patience)))
	for {
		text, err := b.replies.ReadBytes(0)
		rig.Check(b.t, err)
		var reply struct {
			ID     int
			Result Result
			Error  json.RawMessage
		}
		rig.Check(b.t, json.Unmarshal(text[:len(text)-1], &reply))
		if reply.ID != b.lastID {
			continue // It is an event.
		}
		if reply.Error != nil {
			err = fmt.Errorf("%s: %s", method, reply.Error)
		}
		return reply.Result, err
	}
}

func call[Result any](b *browser, method string, p params) Result {
	b.t.Helper()
	result, err := try[Result](b, method, p)
	rig.Check(b.t, err)
	return result
}

func (b *browser) do(method string, p params) { call[struct{}](b, method, p) }

func (b *browser) resize(width, height int) {
	b.do("Emulation.setDeviceMetricsOverride", params{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

// eval returns the value of an expression, once the page has loaded and it does not throw.
func (b *browser) eval(expression string) (value string) {
	b.t.Helper()
	rig.Eventually(b.t, func() error {
		got, err := try[struct {
			Result           struct{ Value string }
			ExceptionDetails json.RawMessage
		}](b, "Runtime.evaluate", params{"expression": "if (document.readyState !== 'complete') throw 'loading'; String(" + expression + ")"})
		if got.ExceptionDetails != nil {
			err = fmt.Errorf("%s: %s", expression, got.ExceptionDetails)
		}
		value = got.Result.Value
		return err
	})
	return value
}

// await waits until the page shows each of some texts.
func (b *browser) await(texts ...string) {
	b.t.Helper()
	rig.Eventually(b.t, func() error {
		shown := b.eval("document.body.innerText")
		for _, text := range texts {
			if !strings.Contains(shown, text) {
				return fmt.Errorf("the page lacks %q:\n%s", text, shown)
			}
		}
		return nil
	})
}

func (b *browser) open(url string, texts ...string) {
	b.t.Helper()
	b.do("Page.navigate", params{"url": url})
	b.await(texts...)
}

// click presses the mouse on the first element that a selector matches.
func (b *browser) click(selector string) {
	b.t.Helper()
	var box struct{ X, Y, Width, Height float64 }
	found := b.eval(fmt.Sprintf("(document.querySelector(%[1]q).scrollIntoViewIfNeeded(), JSON.stringify(document.querySelector(%[1]q).getClientRects()[0]))", selector))
	rig.Check(b.t, json.Unmarshal([]byte(found), &box))
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.do("Input.dispatchMouseEvent", params{"type": kind, "x": box.X + box.Width/2, "y": box.Y + box.Height/2, "button": "left", "clickCount": 1})
	}
}

func (b *browser) press(key string, code int) {
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.do("Input.dispatchKeyEvent", params{"type": kind, "key": key, "windowsVirtualKeyCode": code})
	}
}

func (b *browser) typeText(text string) { b.do("Input.insertText", params{"text": text}) }

// screenshots is the folder for them, if they are wanted.
var screenshots = os.Getenv("SINKWORKER_TEST_SCREENSHOTS")

// look checks that the page fits a phone, and may save it in three forms.
func (b *browser) look(name string) {
	b.t.Helper()
	for form, width := range map[string]int{"light": 1200, "dark": 1200, "narrow": 375} {
		b.resize(width, 600)
		if wide := b.eval("document.documentElement.scrollWidth"); wide != fmt.Sprint(width) {
			b.t.Errorf("%s is %s pixels wide in a window of %d", name, wide, width)
		}
		if screenshots != "" {
			b.do("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": strings.Replace(form, "narrow", "light", 1)}}})
			shot := call[struct{ Data []byte }](b, "Page.captureScreenshot", params{"captureBeyondViewport": true})
			rig.Check(b.t, os.WriteFile(filepath.Join(screenshots, name+"-"+form+".png"), shot.Data, 0o644))
		}
	}
	b.resize(1200, 800)
}
