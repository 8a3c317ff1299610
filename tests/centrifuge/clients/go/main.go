// A subscriber on centrifuge-go. ../../sdks.py says what it takes and prints.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/centrifugal/centrifuge-go"
)

func main() {
	format, url, tokenURL, channel := os.Args[1], os.Args[2], os.Args[3], os.Args[4]
	newClient := centrifuge.NewJsonClient
	if format == "protobuf" {
		newClient = centrifuge.NewProtobufClient
	}
	client := newClient(url, centrifuge.Config{
		GetToken:          func(centrifuge.ConnectionTokenEvent) (string, error) { return fetch(tokenURL) },
		MinReconnectDelay: 50 * time.Millisecond,
		MaxReconnectDelay: 200 * time.Millisecond,
	})
	client.OnDisconnected(func(event centrifuge.DisconnectedEvent) { fmt.Println("stopped", event.Code) })

	subscription, err := client.NewSubscription(channel, centrifuge.SubscriptionConfig{JoinLeave: true})
	check(err)
	listen(subscription)
	check(subscription.Subscribe())
	check(client.Connect())

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		act(client, subscription, lines.Bytes())
	}
}

func listen(subscription *centrifuge.Subscription) {
	subscription.OnSubscribed(func(event centrifuge.SubscribedEvent) {
		switch {
		case event.Recovered:
			fmt.Println("subscribed recovered")
		case event.WasRecovering:
			fmt.Println("subscribed lost")
		default:
			fmt.Println("subscribed new")
		}
	})
	subscription.OnUnsubscribed(func(event centrifuge.UnsubscribedEvent) { fmt.Println("unsubscribed", event.Code) })
	subscription.OnPublication(func(event centrifuge.PublicationEvent) { fmt.Println("event", string(event.Data)) })
	subscription.OnJoin(func(event centrifuge.JoinEvent) { fmt.Println("join", event.User) })
	subscription.OnLeave(func(event centrifuge.LeaveEvent) { fmt.Println("leave", event.User) })
}

func act(client *centrifuge.Client, subscription *centrifuge.Subscription, data []byte) {
	ctx := context.Background()
	_, err := subscription.Publish(ctx, data)
	check(err)

	presence, err := subscription.Presence(ctx)
	check(err)
	var users []string
	for _, info := range presence.Clients {
		users = append(users, info.User)
	}
	slices.Sort(users)
	fmt.Println("members", strings.Join(users, " "))

	history, err := subscription.History(ctx, centrifuge.WithHistoryLimit(2), centrifuge.WithHistoryReverse(true))
	check(err)
	var payloads []string
	for _, publication := range history.Publications {
		payloads = append(payloads, string(publication.Data))
	}
	fmt.Println("history", strings.Join(payloads, " "))

	var refusal *centrifuge.Error
	if _, err := client.RPC(ctx, "any", []byte("{}")); errors.As(err, &refusal) {
		fmt.Println("refused", refusal.Code)
	}
}

func fetch(url string) (string, error) {
	response, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
