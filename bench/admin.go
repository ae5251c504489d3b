package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
)

// stat reads one of the figures in heatsink's status.
func (s *server) stat(name string) (int, error) {
	var status struct{ Stats map[string]float64 }
	if err := s.get("/api/v1/status", &status); err != nil {
		return 0, err
	}
	value, ok := status.Stats[name]
	if !ok {
		return 0, fmt.Errorf("heatsink's status has no %s", name)
	}
	return int(value), nil
}

// expectStat guards against a row that measured something other than its name says.
func (s *server) expectStat(name string, want int) error {
	got, err := s.stat(name)
	if err == nil && got != want {
		return fmt.Errorf("heatsink reports %d %s, and this row needs %d", got, name, want)
	}
	return err
}

func (s *server) listsAsHot(key string) (bool, error) {
	type entry struct {
		Key string
		Hot bool
	}
	var list struct{ Keys []entry }
	err := s.get("/api/v1/hotkeys", &list)
	return slices.Contains(list.Keys, entry{Key: key, Hot: true}), err
}

// heat reads a key until heatsink lists it as hot.
func (s *server) heat(key string) error {
	c, err := s.login()
	if err != nil {
		return err
	}
	defer c.Close()
	return waitUntil(key+" is hot", func() (bool, error) {
		if err := c.each(50, func(int) []string { return []string{"GET", key} }); err != nil {
			return false, err
		}
		return s.listsAsHot(key)
	})
}

func (s *server) get(path string, into any) error {
	request, err := http.NewRequest(http.MethodGet, "http://"+s.admin+path, nil)
	if err != nil {
		return err
	}
	if s.password != "" {
		request.Header.Set("Authorization", "Bearer "+s.password)
	}
	client := http.Client{Timeout: patience}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", path, reply.Status)
	}
	return json.NewDecoder(reply.Body).Decode(into)
}
