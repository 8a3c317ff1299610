import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import io.github.centrifugal.centrifuge.*;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URI;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Consumer;

/** A subscriber on centrifuge-java, which speaks only protobuf. ../../sdks.py says what it takes and prints. */
public class Subscriber {
    private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);

    public static void main(String[] arguments) throws Exception {
        String url = arguments[1], tokenUrl = arguments[2], channel = arguments[3];
        Options options = new Options();
        options.setMinReconnectDelay(50);
        options.setMaxReconnectDelay(200);
        options.setTokenGetter(new ConnectionTokenGetter() {
            @Override
            public void getConnectionToken(ConnectionTokenEvent event, TokenCallback callback) {
                try (InputStream body = URI.create(tokenUrl).toURL().openStream()) {
                    callback.Done(null, text(body.readAllBytes()));
                } catch (IOException error) {
                    callback.Done(error, null);
                }
            }
        });
        Client client = new Client(url, options, new EventListener() {
            @Override
            public void onDisconnected(Client client, DisconnectedEvent event) {
                OUT.println("stopped " + event.getCode());
            }
        });

        SubscriptionOptions withJoins = new SubscriptionOptions();
        withJoins.setJoinLeave(true);
        Subscription subscription = client.newSubscription(channel, withJoins, new Printer());
        subscription.subscribe();
        client.connect();

        new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().forEach(line -> act(client, subscription, line));
        System.exit(0);
    }

    private static void act(Client client, Subscription subscription, String data) {
        Subscriber.<PublishResult>await(done -> subscription.publish(data.getBytes(UTF_8), done));

        PresenceResult presence = await(subscription::presence);
        var users = presence.getClients().values().stream().map(ClientInfo::getUser);
        OUT.println("members " + users.sorted().collect(joining(" ")));

        HistoryOptions lastTwo = new HistoryOptions.Builder().withLimit(2).withReverse(true).build();
        HistoryResult history = await(done -> subscription.history(lastTwo, done));
        var payloads = history.getPublications().stream().map(publication -> text(publication.getData()));
        OUT.println("history " + payloads.collect(joining(" ")));

        try {
            Subscriber.<RPCResult>await(done -> client.rpc("any", "{}".getBytes(UTF_8), done));
        } catch (CompletionException error) {
            OUT.println("refused " + ((ReplyError) error.getCause()).getCode());
        }
    }

    private static <T> T await(Consumer<ResultCallback<T>> call) {
        CompletableFuture<T> future = new CompletableFuture<>();
        call.accept((error, result) -> {
            if (error == null) {
                future.complete(result);
            } else {
                future.completeExceptionally(error);
            }
        });
        return future.join();
    }

    private static String text(byte[] bytes) {
        return new String(bytes, UTF_8);
    }

    private static class Printer extends SubscriptionEventListener {
        @Override
        public void onSubscribed(Subscription subscription, SubscribedEvent event) {
            OUT.println("subscribed " + (event.getRecovered() ? "recovered" : event.wasRecovering() ? "lost" : "new"));
        }

        @Override
        public void onUnsubscribed(Subscription subscription, UnsubscribedEvent event) {
            OUT.println("unsubscribed " + event.getCode());
        }

        @Override
        public void onPublication(Subscription subscription, PublicationEvent event) {
            OUT.println("event " + text(event.getData()));
        }

        @Override
        public void onJoin(Subscription subscription, JoinEvent event) {
            OUT.println("join " + event.getInfo().getUser());
        }

        @Override
        public void onLeave(Subscription subscription, LeaveEvent event) {
            OUT.println("leave " + event.getInfo().getUser());
        }
    }
}
