// Fetch a URL three times as each of two sessions: go run ./examples/go URL
package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"time"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("expected one argument, a URL")
	}
	for _, name := range []string{"alice", "bob"} {
		client := session(name)
		for range 3 {
			page, err := fetch(client, os.Args[1])
			if err != nil {
				log.Fatal(err)
			}
			fmt.Printf("%s %s\n", name, bytes.TrimSpace(page))
		}
	}
}

// session has a cookie jar of its own, so that a login stays with its exit.
func session(name string) *http.Client {
	proxy := &url.URL{Scheme: "http", User: url.User("session-" + name), Host: cmp.Or(os.Getenv("EXITVANE"), "127.0.0.1:8080")}
	jar, _ := cookiejar.New(nil) // It cannot fail without options.
	return &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}, Jar: jar, Timeout: 30 * time.Second}
}

func fetch(client *http.Client, target string) ([]byte, error) {
	response, err := client.Get(target)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", target, response.Status)
	}
	return io.ReadAll(response.Body)
}
