"""Series: a factor that is learned along time or across bands, and the noise that they show."""
