package cluster

import "testing"

func TestParseAddressAcceptsCommonForms(t *testing.T) {
	for value, expected := range map[string]Address{
		"valkey://db":               {scheme: "valkey", hostPort: "db:6379"},
		"REDIS://[::1]:7000/3":      {scheme: "redis", hostPort: "[::1]:7000", database: 3},
		"redis://:p%2Fw@db/":        {scheme: "redis", hostPort: "db:6379", password: "p/w"},
		"redis://pw@db":             {scheme: "redis", hostPort: "db:6379", password: "pw"},
		"rediss://me:p@w@db":        {scheme: "rediss", hostPort: "db:6379", user: "me", password: "p@w"},
		"valkeys://db?ca=/a.pem":    {scheme: "valkeys", hostPort: "db:6379", ca: "/a.pem"},
		"valkeys://db?cert=c&key=k": {scheme: "valkeys", hostPort: "db:6379", cert: "c", key: "k"},
	} {
		if got, err := ParseAddress(value); err != nil || got != expected {
			t.Errorf("ParseAddress(%q) = %v, %v; expected %v", value, got, err, expected)
		}
	}
}
